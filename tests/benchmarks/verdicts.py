"""Every op of the catalog in every preset and dtype, under the default rule: what passes, and by how much.

Usage: verdicts.py [SEEDS [PROCESSES]]. Anything that does not pass, or has no truth, is printed as it comes.
"""

import multiprocessing
import random
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed

import torch
from in_engine import run_case

from kernelscope.engine.backends import machine
from kernelscope.engine.loading.built_in import catalog
from kernelscope.engine.verdict.judge import judge
from kernelscope.schema.case import Case
from kernelscope.schema.formatting import ratio


def results(name, preset, dtype, seeds):
    found = []
    for seed in seeds:
        report = judge(run_case(Case(name, preset, dtype=dtype, seed=seed)))
        for each in report.judgements:
            if each.verdict != "pass" or report.run.no_truth:
                print(
                    name,
                    preset,
                    dtype,
                    seed,
                    each.candidate,
                    each.verdict,
                    report.run.no_truth or each.summary,
                    flush=True,
                )
            found.append(
                (each.verdict == "pass", each.worst_check().metrics.worst_ratio if each.checks else float("inf"))
            )
        torch.cuda.empty_cache()  # other processes share the GPU
    return name, found


if __name__ == "__main__":
    seeds, processes = [*map(int, sys.argv[1:]), 1, 1][:2]
    ops = [op for op in catalog().ops if not op.gallery]
    cases = [
        (op.name, name, dtype, range(preset.seed, preset.seed + seeds))
        for op in ops
        for name, preset in op.presets.items()
        for dtype in op.dtypes
    ]
    random.Random(0).shuffle(cases)  # so that the large ones do not all run at once
    by_op = defaultdict(list)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        for done, job in enumerate(as_completed(pool.submit(results, *case) for case in cases), 1):
            name, found = job.result()
            by_op[name] += found
            if done % 100 == 0:
                print(f"{done} of {len(cases)} cases", file=sys.stderr, flush=True)
    print(machine.describe().devices[0].name, machine.describe().versions)
    print("| op | passed | largest error over limit |")
    for op in ops:
        passed, used = zip(*by_op[op.name], strict=True)
        print(f"| {op.name} | {sum(passed)} of {len(passed)} | {ratio(max(used))} |")
