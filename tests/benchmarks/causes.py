"""How often the first finding is the true cause.

Usage: causes.py [FOLDER]. With no folder, the gallery in every dtype. A folder holds model files and, if they are
faulty, a labels.json that gives each one's "cause".
"""

import json
import sys
import time
from pathlib import Path

from kernelscope.engine import checking
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.diagnosis.scheduler import run_experiments
from kernelscope.engine.loading.built_in import catalog
from kernelscope.reporting.wording import finding_title
from kernelscope.schema.case import DEFAULT_BUDGET, Case

GALLERY = json.loads((Path(__file__).parents[1] / "files/gallery_causes.json").read_text())


def cases(folder):
    """Each with its true cause, and any others that also hold."""
    if folder is None:
        gallery = [op for op in catalog().ops if op.gallery]
        return [(Case(op.name, dtype=dtype), GALLERY.get(op.name, [])) for op in gallery for dtype in op.dtypes]
    labels = json.loads(path.read_text()) if (path := folder / "labels.json").exists() else {}
    files = sorted(folder.glob("*.py"))
    return [(Case(str(file)), [labels[file.name]["cause"]] if labels else []) for file in files]


def findings_of(case):
    """The report after its experiments, and the findings before them."""
    with checking.engine_scope(case):
        report, execution = checking.check(checking.prepare(case, Monitor()), Monitor())
        due = report.awaiting_experiments()
        diagnoses = {
            name: run_experiments(execution, name, report.diagnoses[name], DEFAULT_BUDGET, (), False) for name in due
        }
    return report.with_diagnoses(diagnoses), report.findings(report.judgements[0])


def main(folder=None, *only):
    faulty = first = at_once = confirmed = false = blamed = right = 0
    slowest = 0.0
    for case, causes in cases(Path(folder) if folder and folder != "-" else None):
        if only and not any(each in f"{case.target} {case.dtype}" for each in only):
            continue
        began = time.monotonic()
        report, cheap = findings_of(case)
        seconds, found = time.monotonic() - began, report.findings(report.judgements[0])
        untrue = [each for each in found if each.confirmed and each.cause not in causes]
        hit = bool(found) and found[0].cause in causes[:1]
        if causes:
            faulty, first, slowest = faulty + 1, first + hit, max(slowest, seconds)
            at_once += bool(cheap) and cheap[0].cause == causes[0]
            confirmed, false = confirmed + (hit and found[0].confirmed), false + len(untrue)
        else:
            right, blamed = right + 1, blamed + bool(found)
        if causes or found:
            late = "".join(filter(None, (each.unfinished for each in report.diagnoses.values())))
            print(
                "✓" if hit and not untrue else "✗",
                Path(case.target).name,
                case.dtype or "",
                causes,
                f"{seconds:.1f} s {late}",
            )
            print(
                "".join(f"    {finding_title(each)} [{each.where}]: {each.summary}\n" for each in found),
                end="",
                flush=True,
            )
    print(f"First finding true: {first} of {faulty} ({confirmed} confirmed; {at_once} before any experiment).")
    print(f"Confirmed and not the label: {false}. Right kernels given a cause: {blamed} of {right}.")
    print(f"Slowest run with its experiments: {slowest:.1f} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
