"""The sums behind a tensor's typical size, in one launch. In PyTorch they take a third as long as the comparison."""

import torch
import triton
import triton.language as tl

from kernelscope.engine.compare.elements import INF


@triton.jit
def _sizes(values_ptr: tl.tensor, at: tl.tensor, length: tl.tensor) -> tl.tensor:
    sizes = tl.abs(tl.load(values_ptr + at, at < length, 0.0))
    return tl.where(sizes < INF, sizes, 0.0)


@triton.jit(do_not_specialize=["length"])
def _size_pass(
    values_ptr: tl.tensor, result_ptr: tl.tensor, length: tl.tensor, FACTOR: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    squares, nonzero = tl.zeros((BLOCK,), tl.float64), tl.zeros((BLOCK,), tl.int32)
    for start in range(0, length, BLOCK):
        sizes = _sizes(values_ptr, start + tl.arange(0, BLOCK), length)
        squares += sizes * sizes
        nonzero += (sizes > 0).to(tl.int32)
    count, large = tl.sum(nonzero), tl.zeros((BLOCK,), tl.int32)
    rms = tl.sqrt(tl.sum(squares) / tl.maximum(count, 1))
    for start in range(0, length, BLOCK):
        sizes = _sizes(values_ptr, start + tl.arange(0, BLOCK), length)
        large += ((sizes > 0) & (sizes * FACTOR >= rms)).to(tl.int32)
    tl.store(result_ptr, rms)
    tl.store(result_ptr + 1, count)
    tl.store(result_ptr + 2, tl.sum(large))


def fused_sizes(values: torch.Tensor, factor: int) -> list[float]:
    """Does as `plain_sizes` in dtype_tolerance.py, for a vector in fp64."""
    result = values.new_empty(3)
    with torch.cuda.device(values.get_device()):
        _size_pass[(1,)](values.contiguous(), result, len(values), factor, BLOCK=8192, num_warps=32)
    return result.tolist()
