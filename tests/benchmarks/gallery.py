"""Every rule on every kernel of the gallery: faults caught, missed or unsure, and false alarms.

Usage: gallery.py [SEEDS [PROCESSES]]. Other rules get the first call's values, as they would in their own harness.
"""

import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from in_engine import run_case

from kernelscope.engine.backends import machine
from kernelscope.engine.loading.built_in import catalog
from kernelscope.engine.verdict.judge import judge, strictest_check
from kernelscope.engine.verdict.third_party import THIRD_PARTY_RULES
from kernelscope.references.gallery import FAULTY
from kernelscope.schema.case import Case

RULES = ("noise", *THIRD_PARTY_RULES)


def verdicts(name, dtype, seeds):
    counts = {rule: Counter() for rule in RULES}
    for seed in seeds:
        run = run_case(Case(name, dtype=dtype, seed=seed))
        (judgement,) = judge(run).judgements
        assert not judgement.error, judgement.error
        counts["noise"][judgement.verdict] += 1
        # Our guards are no part of another's rule, though the poison that they leave in an output is seen by all.
        outputs = [each.name for each in run.info.outputs if each.kind == "output"]
        for rule in THIRD_PARTY_RULES:
            failed = any(strictest_check(run, rule, judgement.candidate, output).failed for output in outputs)
            counts[rule]["fail" if failed else "pass"] += 1
    return counts


def cell(counts, faulty):
    right, wrong = ("fail", "pass") if faulty else ("pass", "fail")
    errors = {"missed" if faulty else "false": counts[wrong], "unsure": counts["unsure"]}
    return ", ".join(f"{count} {word}" for word, count in errors.items() if count) or ("✓" if counts[right] else "")


if __name__ == "__main__":
    seeds, processes = [*map(int, sys.argv[1:]), None, None][:2]
    cases = [(op, dtype) for op in catalog().ops if op.gallery for dtype in op.dtypes]
    batches = [range(seeds or 1)[start::4] for start in range(4)]
    with ProcessPoolExecutor(processes or 1, multiprocessing.get_context("spawn")) as pool:
        jobs = [[pool.submit(verdicts, op.name, dtype, batch) for batch in batches] for op, dtype in cases]
        results = [{rule: sum((job.result()[rule] for job in each), Counter()) for rule in RULES} for each in jobs]
    print(machine.describe().devices[0].name, machine.describe().versions, f"{seeds or 1} seeds\n")
    print("| kernel | dtype |", " | ".join(RULES), "|")
    totals = Counter()
    for (op, dtype), counts in zip(cases, results, strict=True):
        print(f"| {op.name} | {dtype} |", " | ".join(cell(counts[rule], op.family == FAULTY) for rule in RULES), "|")
        for rule in RULES:
            totals.update({(rule, dtype, op.family == FAULTY, verdict): n for verdict, n in counts[rule].items()})
    print("\n| rule | dtype | caught | missed | unsure | false alarms |")
    for rule in RULES:
        for dtype in ("fp32", "fp16", "bf16"):
            caught, missed, false = (
                totals[rule, dtype, *key] for key in ((True, "fail"), (True, "pass"), (False, "fail"))
            )
            unsure = totals[rule, dtype, True, "unsure"] + totals[rule, dtype, False, "unsure"]
            print(f"| {rule} | {dtype} | {caught} | {missed} | {unsure} | {false} |")
