"""The comparison in plain PyTorch: used on the CPU, and the yardstick for the fused pass."""

import torch

from kernelscope.engine.compare.blocks import MaxPicture, blocks, cut, index_in, whole
from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.compare.totals import Comparison, Maxima, Sums, cell_shape, figures_from, matrix_shape
from kernelscope.model.rules import Limit


def compare_plain(
    expected: torch.Tensor, actual: torch.Tensor, limit: Limit, noise: torch.Tensor | None = None
) -> Comparison:
    rows, columns = matrix_shape(expected)
    matrices = expected.view(rows, columns), actual.view(rows, columns)
    overview = MaxPicture((rows, columns), cell_shape(rows, columns), expected.device)
    sums = [0.0] * len(Sums._fields)
    maxima = Maxima(0.0, 0.0, 0.0, 0.0)
    worst_offset = 0
    for block in blocks(whole(matrices[0]), expected.device):
        errors = Errors(
            cut(matrices[0], block),
            cut(matrices[1], block),
            limit,
            None if noise is None else cut(noise.view(rows, columns), block),
        )
        ratio = errors.ratio.nan_to_num(nan=torch.inf, posinf=torch.inf)
        overview.add(ratio, block[0][0], block[1][0])
        block_sums, block_maxima = _totals(errors, ratio)
        if block_maxima.ratio > maxima.ratio:
            row, column = index_in(block, int(ratio.argmax()))
            worst_offset = row * columns + column
        sums = [total + more for total, more in zip(sums, block_sums, strict=True)]
        maxima = Maxima(*map(max, maxima, block_maxima))
    return Comparison(figures_from(expected, sums, maxima, worst_offset), overview.cells.cpu().numpy())


def _totals(errors: Errors, ratio: torch.Tensor) -> tuple[Sums, Maxima]:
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
    return sums, Maxima(*(values.max().item() for values in (error, ulp, expected.abs(), ratio)))
