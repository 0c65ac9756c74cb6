"""`kernelscope list`."""

from contextlib import closing

from rich.text import Text

from kernelscope.cli.output import out, print_json, progress_bar, usage_error
from kernelscope.model.faults import FaultError
from kernelscope.worker.client import Engines


def show(as_json: bool) -> int:
    try:
        with closing(Engines()) as engines, progress_bar("Starting the engine"):
            machine, ops = engines.machine(), engines.describe().ops
    except FaultError as error:
        usage_error(str(error), as_json)
        return 2
    device = machine.devices[0].id
    name_width, family_width = (max(len(getattr(op, field)) for op in ops) for field in ("name", "family"))
    for op in ops:
        reasons = {name: machine.why_not(needs, device) for name, needs in op.candidates.items()}
        if as_json:
            fields = ("name", "family", "summary", "formula", "gallery", "dtypes", "presets")
            candidates = [{"name": name, "available": not why, "reason": why} for name, why in reasons.items()]
            extra = {"default_preset": op.default_preset(device), "candidates": candidates}
            print_json({field: getattr(op, field) for field in fields} | extra)
        else:
            names = ", ".join(f"{name} (unavailable, {why})" if why else name for name, why in reasons.items())
            line = Text.assemble((op.name.ljust(name_width), "bold"), f"  {op.family:{family_width}}  {names}")
            out.print(line, soft_wrap=True)
    return 0
