"""Every built-in op in every preset and dtype: its verdict, how much of its limit it uses, and both run times.

Usage: verdicts.py [SEEDS [PRESET_PREFIX ...]]
"""

import sys

from kernelscope.engine import machine
from kernelscope.engine.judging import judge
from kernelscope.engine.progress import Monitor
from kernelscope.engine.runner import run_case
from kernelscope.engine.sources.built_in import catalog
from kernelscope.model.case import Case
from kernelscope.model.wording import milliseconds, ratio


def rows(op, preset, dtype, seeds):
    first = op.presets[preset].seed
    cases = [Case(op.name, preset, dtype=dtype, seed=first + i) for i in range(seeds)]
    reports = [judge(run_case(case, Monitor())) for case in cases]
    sides = reports[0].run.sides
    for judgements in zip(*(report.judgements for report in reports), strict=True):
        name = judgements[0].candidate
        used = [each.worst_check().figures.worst_ratio for each in judgements if each.checks] or [float("nan")]
        passed = f"{sum(each.verdict == 'pass' for each in judgements)}/{seeds}"
        times = (milliseconds(sides[side].time_ms) for side in (name, "reference"))
        yield " | ".join(
            ["", op.name, preset, dtype, name, passed, f"{ratio(min(used))} to {ratio(max(used))}", *times, ""]
        )


if __name__ == "__main__":
    print(machine.prepare().devices[0].name, machine.prepare().versions)
    print("| op | preset | dtype | candidate | passed | error over limit | time | reference |")
    for op in catalog().ops:
        for preset in op.presets:
            if preset.startswith(tuple(sys.argv[2:]) or ""):
                for dtype in op.dtypes:
                    print(*rows(op, preset, dtype, int(sys.argv[1]) if sys.argv[1:] else 1), sep="\n", flush=True)
