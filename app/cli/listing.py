"""`kernelscope list`."""

from rich.text import Text

from kernelscope.cli.output import out, print_json, print_usage_error, progress_bar
from kernelscope.schema.errors import RunError
from kernelscope.schema.records import CandidateRecord, ListRecord
from kernelscope.worker.client import started


def show(as_json: bool) -> int:
    try:
        with started() as engines, progress_bar("Starting the engine"):
            machine, ops = engines.machine(), engines.describe().ops
    except RunError as error:
        print_usage_error(str(error), as_json)
        return 2
    device = machine.devices[0].id
    name_width, family_width = (max(len(getattr(op, field)) for op in ops) for field in ("name", "family"))
    for op in ops:
        reasons = {name: machine.why_not(needs, device) for name, needs in op.candidates.items()}
        if as_json:
            candidates = tuple(CandidateRecord(name, not why, why) for name, why in reasons.items())
            about = op.name, op.family, op.summary, op.formula, op.gallery, op.dtypes, op.presets
            print_json(ListRecord(*about, op.default_preset(device), candidates))
        else:
            names = ", ".join(
                f"{name} (unavailable, {reasons[name]})" if reasons[name] else name for name in op.offered_candidates
            )
            line = Text.assemble((op.name.ljust(name_width), "bold"), f"  {op.family:{family_width}}  {names}")
            out.print(line, soft_wrap=True)
    return 0
