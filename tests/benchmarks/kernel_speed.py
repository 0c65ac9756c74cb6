"""The built-in kernels on a GPU, each against its yardstick in the same run.

Times are medians of Triton's do_bench, which clears the L2 cache before each call, and cover the whole launcher. The
TTT core is too small for that to mean anything: it is timed by the wall clock, called back to back.
"""

import statistics
import time
from functools import partial
from unittest.mock import patch

import torch
from triton.testing import do_bench

from kernelscope.engine.backends import machine
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.loading.case_inputs import prepare_inputs
from kernelscope.engine.loading.plan import plan_case
from kernelscope.engine.loading.targets import load
from kernelscope.schema.case import Case

MEMORY_BOUND = (
    *("l2norm_fwd", "rms_norm_kernel", "layernorm_fn", "rms_norm_gated_triton", "log_softmax_kernel"),
    *("topk_log_softmax_kernel", "cross_entropy", "paged_gather", "gather_block_tables_kernel", "merge_attn_states"),
)
CHECKING = ("topk_log_softmax_kernel", "gather_block_tables_kernel")


def ms(function, inputs):
    return do_bench(lambda: function(*inputs.values()), return_mode="median")


def prepared(name, preset, dtype=None):
    plan = plan_case(loaded := load(Case(name)), Case(name, preset, dtype=dtype))
    return loaded.op.reference, loaded.code("triton"), prepare_inputs(plan).arguments.inputs


def bytes_moved(name, inputs, result):
    """The fewest that the op can read and write."""
    if name == "paged_gather":
        return 2 * result.nbytes
    if name == "gather_block_tables_kernel":
        return 2 * result.element_size() * int(inputs["num_blocks"][:, inputs["idx_mapping"]].sum())
    return sum(each.nbytes for each in tensors_in([inputs, result]))


def memory_bound(name):
    reference, kernel, inputs = prepared(name, "large")
    moved = bytes_moved(name, inputs, kernel(*inputs.values()))
    pair = {end: torch.empty(moved // 2, dtype=torch.uint8, device="cuda") for end in ("to", "from")}
    own, copy, compiled = ms(kernel, inputs), ms(torch.Tensor.copy_, pair), ms(torch.compile(reference), inputs)
    print(f"| {name} | {moved / 2**20:.0f} MiB | {1000 * own:.0f} µs | {copy / own:.0%} | {compiled / own:.2f} |")
    if name in CHECKING:
        with patch("kernelscope.kernels.checks.fetch_later", lambda values: partial(torch.zeros, (), dtype=int)):
            print(f"| the same, if the host did not wait for the check | | | {copy / ms(kernel, inputs):.0%} | |")


def ttt_core():
    from kernelscope.kernels.ttt_infer_step import in_cuda, in_triton, steps

    def microseconds(core):
        for count in (20, 2000):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(count):
                core(*arguments)
            torch.cuda.synchronize()
        return 1e6 * (time.perf_counter() - start) / count

    arguments = [torch.randn(shape, device="cuda") for shape in ((12, 64), *[(12, 64, 64)] * 3, (64,))]
    eager, triton, cuda = map(microseconds, (steps.eager_core, in_triton.core, in_cuda.core))
    print(f"TTT core: eager {eager:.0f} µs; Triton {eager / triton:.1f}× as fast, CUDA {eager / cuda:.1f}×")


if __name__ == "__main__":
    print(machine.describe().devices[0].name, machine.describe().versions)
    torch.set_grad_enabled(False)
    for preset in ("published", "prefill"):
        reference, kernel, inputs = prepared("linear", preset, "bf16")
        turns = [(ms(reference, inputs), ms(kernel, inputs)) for _ in range(5)]  # in turn: a hot GPU slows down
        theirs, own = map(statistics.median, zip(*turns, strict=True))
        print(f"linear, M={len(inputs['x'])}: {own:.3f} ms, {theirs / own:.2f} of cuBLAS's speed", flush=True)
    ttt_core()
    print("| kernel | moved | time | of copy bandwidth | speed over torch.compile |")
    for name in MEMORY_BOUND:
        memory_bound(name)
