"""A warm default check of `linear` (truth, noise and guards), with its inputs already made; then at ten times the rows.

With --profile it also prints where the time goes.
"""

import cProfile
import pstats
import statistics
import sys
import time

import torch

import kernelscope
from kernelscope.engine.backends import machine

if __name__ == "__main__":
    print(machine.describe().devices[0].name, machine.describe().versions)
    from kernelscope.kernels.linear import linear

    weight = (torch.rand(11264, 4096, device="cuda") - 0.5).div(32).bfloat16()
    for M in (1, 4096, 40960):
        x, times = torch.randn(M, 4096, device="cuda").bfloat16(), []
        torch.cuda.reset_peak_memory_stats()
        for _ in range(6 if M <= 4096 else 2):
            start = time.perf_counter()
            report = kernelscope.assert_matches(torch.nn.functional.linear, linear, x, weight)
            times.append(time.perf_counter() - start)
            rule, peak = report.to_dict()["rule"], torch.cuda.max_memory_allocated() / 2**30
            del report
        print(f"M={M}: {statistics.median(times[1:]):.3f} s, {peak:.1f} GiB, by {rule}", flush=True)
        if "--profile" in sys.argv and M <= 4096:
            with cProfile.Profile() as profile:
                kernelscope.check(torch.nn.functional.linear, linear, x, weight)
            pstats.Stats(profile).sort_stats("cumtime").print_stats("engine|api", 32)
