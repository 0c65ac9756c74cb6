"""The comparison in plain PyTorch: used on the CPU, and as the reference in the tests of the fused pass."""

import torch

from kernelscope.engine.compare.blocks import BLOCK_ELEMENTS, MaxPicture, blocks, cut, index_in, whole
from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.compare.quick_blocks import QuickBlocks
from kernelscope.engine.compare.totals import Comparison, Maxima, Sums, cell_shape, matrix_shape, metrics_from
from kernelscope.schema.rules import Limit

_QUICK_FROM = 2**20


def compare_plain(
    expected: torch.Tensor,
    actual: torch.Tensor,
    limit: Limit,
    noise: torch.Tensor | None = None,
    quick_from: int = _QUICK_FROM,
) -> Comparison:
    rows, columns = matrix_shape(expected)
    matrices = expected.view(rows, columns), actual.view(rows, columns)
    overview = MaxPicture((rows, columns), cell_shape(rows, columns), expected.device)
    sums = [0.0] * len(Sums._fields)
    maxima = Maxima(0.0, 0.0, 0.0, 0.0)
    worst_offset = 0
    floats = all(each.is_floating_point() and each.element_size() > 1 for each in (expected, actual))
    is_quick = floats and not expected.is_cuda and expected.numel() >= quick_from
    quick = QuickBlocks(expected.dtype, actual.dtype, limit, BLOCK_ELEMENTS["cpu"]) if is_quick else None
    for block in blocks(whole(matrices[0]), expected.device):
        pair, own_noise = (
            [cut(each, block) for each in matrices],
            None if noise is None else cut(noise.view(rows, columns), block),
        )
        found = quick and quick.totals(pair[0], pair[1], own_noise)
        block_sums, block_maxima, ratio = found or _totals(Errors(pair[0], pair[1], limit, own_noise))
        overview.add(ratio, block[0][0], block[1][0])
        if block_maxima.ratio > maxima.ratio:
            row, column = index_in(block, int(ratio.argmax()))
            worst_offset = row * columns + column
        sums = [total + more for total, more in zip(sums, block_sums, strict=True)]
        maxima = Maxima(*map(max, maxima, block_maxima))
    return Comparison(metrics_from(expected, sums, maxima, worst_offset), overview.cells.cpu().numpy())


def _totals(errors: Errors) -> tuple[Sums, Maxima, torch.Tensor]:
    ratio = errors.ratio.nan_to_num(nan=torch.inf, posinf=torch.inf)
    nonfinite = ~errors.finite
    error, relative, ulp, expected, actual = (
        values.masked_fill(nonfinite, 0.0)
        for values in (errors.absolute, errors.relative, errors.ulp, errors.expected, errors.actual)
    )
    sums = Sums(
        mismatched=errors.mismatched.sum().item(),
        error=error.sum().item(),
        squared_error=error.square().sum().item(),
        relative=relative.sum().item(),
        product=(expected * actual).sum().item(),
        squared_expected=expected.square().sum().item(),
        squared_actual=actual.square().sum().item(),
        nonfinite=nonfinite.sum().item(),
        nonfinite_mismatched=(nonfinite & errors.mismatched).sum().item(),
        expected_nan=errors.expected.isnan().sum().item(),
        expected_inf=errors.expected.isinf().sum().item(),
        actual_nan=errors.actual.isnan().sum().item(),
        actual_inf=errors.actual.isinf().sum().item(),
    )
    return sums, Maxima(*(values.max().item() for values in (error, ulp, expected.abs(), ratio))), ratio
