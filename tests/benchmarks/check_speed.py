"""A warm default check of a small softmax. On a GPU also of `linear`, and then at ten times the rows.

With --profile it also prints where the time goes.
"""

import cProfile
import pstats
import sys
from functools import partial

import torch
from measuring import DEVICE, GPU, peak_bytes, wall_ms

import kernelscope
from kernelscope.engine.backends import machine


def measure(name, repeats, *arguments):
    check = partial(kernelscope.assert_matches, *arguments)
    time, peak = wall_ms(check, repeats), peak_bytes(check)
    print(f"{name}: {time:.0f} ms, {peak / 2**30:.2f} GiB, logic {check().to_dict()['logic']}", flush=True)
    if "--profile" in sys.argv:
        with cProfile.Profile() as profile:
            check()
        pstats.Stats(profile).sort_stats("cumtime").print_stats("engine|api", 40)


if __name__ == "__main__":
    print(machine.describe().devices[0].name, machine.describe().versions)
    for shape in ((4, 64), (256, 1024)):
        x = torch.randn(shape, device=DEVICE)
        measure(f"softmax {list(shape)}", 20, lambda x: x.softmax(-1), lambda x: torch.softmax(x, -1), x)
    if GPU:
        from kernelscope.kernels.linear import linear

        weight = (torch.rand(11264, 4096, device=DEVICE) - 0.5).div(32).bfloat16()
        for M in (1, 4096, 40960):
            x = torch.randn(M, 4096, device=DEVICE).bfloat16()
            measure(f"linear, M={M}", 5 if M <= 4096 else 1, torch.nn.functional.linear, linear, x, weight)
