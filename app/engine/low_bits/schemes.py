"""The usual ways of quantising to each format, and the usual mistakes in undoing that."""

import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import torch

from kernelscope.engine.common.swizzling import swizzled_order

Tensor = torch.Tensor
Block = tuple[int, int]  # rows and columns, of which the columns lie along the sum. Zero means all
Perturb = Callable[[Tensor], Tensor]
_GROUPS = (16, 32, 64, 128)
_TINY = 1e-300


class Floats(NamedTuple):
    name: str
    mantissa: int
    lowest_exponent: int
    largest: float

    def rounded(self, values: Tensor, cuts: bool = False) -> Tensor:
        exponent = values.abs().clamp_min(2.0**self.lowest_exponent).frexp().exponent - 1
        step = (exponent - self.mantissa).double().exp2()
        steps = values / step
        return ((steps.trunc() if cuts else steps.round()) * step).clamp(-self.largest, self.largest)


class Integers(NamedTuple):
    name: str
    largest: float

    def rounded(self, values: Tensor, cuts: bool = False) -> Tensor:
        return (values.trunc() if cuts else values.round()).clamp(-self.largest - 1, self.largest)


E4M3, E5M2, E2M1 = Floats("e4m3", 3, -6, 448), Floats("e5m2", 2, -14, 57344), Floats("e2m1", 1, 0, 6)
INT8, INT4 = Integers("int8", 127), Integers("int4", 7)
Scaling = Literal["maximum", "zero point", "offset", "power of two", "none", "e4m3", "e4m3 and tensor"]


class Grid(NamedTuple):
    codes: Floats | Integers
    scaling: Scaling
    top: float  # the code of a block's largest value. A power of two is rounded up until that fits


_GRIDS = {
    "int8": [*(Grid(INT8, "maximum", top) for top in (127, 127.5, 128)), Grid(INT8, "zero point", 127)],
    "int4": [
        *(Grid(INT4, "maximum", top) for top in (7, 7.5, 8)),
        Grid(INT4, "zero point", 7),
        Grid(INT4, "offset", 7),
    ],
    "fp8": [
        *(Grid(E4M3, "maximum", top) for top in (448, 240)),
        Grid(E5M2, "maximum", 57344),
        *(Grid(E4M3, "power of two", top) for top in (448, 512)),
        *(Grid(each, "none", 1) for each in (E4M3, E5M2)),
    ],
    "mxfp4": [Grid(E2M1, "power of two", top) for top in (8, 6, 7)],
    "nvfp4": [Grid(E2M1, "e4m3 and tensor", 6), Grid(E2M1, "e4m3", 6)],
}
_OWN_GROUP = {"mxfp4": 32, "nvfp4": 16}
MISTAKES = {
    "neighbours": "with the two codes of each byte exchanged: the nibble order is wrong",
    "neighbouring rows": "with neighbouring codes exchanged across the sum: the nibble order is wrong",
    "zero point up": "with a zero point that is 1 too small",
    "zero point down": "with a zero point that is 1 too large",
    "sign": "with signed codes read as offset ones, or the reverse",
    "inverted": "with its scales inverted",
    "first group": "with the first group's scale for every group",
    "group before": "with the scale of the group before",
    "group after": "with the scale of the group after",
    "transposed": "with its scales read transposed",
    "swizzled": "with its scales read as if they were swizzled",
    "unswizzled": "with swizzled scales read as if they were plain",
    "truncated": "with its codes cut toward zero, and not rounded",
}


class Scheme(NamedTuple):
    grid: Grid
    block: Block
    mistake: str = ""

    def __str__(self) -> str:
        rows, columns = self.block
        extent = {(0, 0): "tensor", (1, 0): "channel", (0, 1): "position along the sum"}.get(self.block)
        extent = extent or (f"group of {max(self.block)}" if 1 in self.block else f"{rows} × {columns} block")
        scale = "zero point and scale" if self.grid.scaling in ("zero point", "offset") else "scale"
        return self.grid.codes.name + ("" if self.grid.scaling == "none" else f" with a {scale} for each {extent}")

    def applied(self, values: Tensor, perturb: Perturb | None = None) -> Tensor:
        """Returns the values quantised and dequantised. `perturb` stands for rounding on the way to a code."""
        matrix = torch.atleast_2d(values).nan_to_num(0, 0, 0)
        scales, lowest = self._scales(matrix)
        if perturb and self.grid.scaling in ("maximum", "zero point", "offset"):
            scales = perturb(scales)
        scale, zero = self._spread(scales, matrix), matrix.new_zeros(())
        if lowest is not None:
            zero = -self._spread(lowest, matrix) / scale - self.grid.top - 1
            zero = zero.round() if self.grid.scaling == "zero point" else zero
        quotients = perturb(matrix / scale) if perturb else matrix / scale
        codes = self._misread(self.grid.codes.rounded(quotients + zero, self.mistake == "truncated"))
        restored = (codes - zero) * self._spread(self._mistaken(scales), matrix)
        return torch.where(values.isfinite(), restored.reshape(values.shape), values)

    def _scales(self, matrix: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns each block's scale and, if there is a zero point, its lowest value."""
        grid = self.grid
        if grid.scaling in ("zero point", "offset"):
            lowest = -self._largest(-matrix)
            return ((self._largest(matrix) - lowest) / (2 * grid.top + 1)).clamp_min(_TINY), lowest
        scales = (self._largest(matrix.abs()) / grid.top).clamp_min(_TINY)
        if grid.scaling == "power of two":  # At a power of two itself, the usual formula takes the floor and adds one.
            is_whole = math.log2(grid.top).is_integer()
            return (scales.log2().floor() + 1 if is_whole else scales.log2().ceil()).exp2(), None
        if grid.scaling.startswith("e4m3"):
            whole = scales.max() / E4M3.largest if grid.scaling != "e4m3" else 1.0
            return (E4M3.rounded(scales / whole) * whole).clamp_min(_TINY), None
        return (torch.ones_like(scales) if grid.scaling == "none" else scales), None

    def _lengths(self, matrix: Tensor) -> Block:
        return self.block[0] or matrix.shape[-2], self.block[1] or matrix.shape[-1]

    def _largest(self, matrix: Tensor) -> Tensor:
        if self.block == (0, 0):
            return matrix.max().expand(*matrix.shape[:-2], 1, 1)
        rows, columns = self._lengths(matrix)
        padding = 0, -matrix.shape[-1] % columns, 0, -matrix.shape[-2] % rows
        padded = torch.nn.functional.pad(matrix, padding, value=-torch.inf).contiguous()
        return padded.view(*padded.shape[:-2], -1, rows, padded.shape[-1] // columns, columns).amax((-3, -1))

    def _spread(self, scales: Tensor, matrix: Tensor) -> Tensor:
        for axis, length in zip((-2, -1), self._lengths(matrix), strict=True):
            scales = scales.index_select(axis, torch.arange(matrix.shape[axis], device=matrix.device) // length)
        return scales

    def _misread(self, codes: Tensor) -> Tensor:
        if self.mistake.startswith("neighbour"):
            axis = -1 if self.mistake == "neighbours" else -2
            partners = (torch.arange(codes.shape[axis], device=codes.device) ^ 1).clamp_max(codes.shape[axis] - 1)
            return codes.index_select(axis, partners)
        if self.mistake == "sign":
            half = self.grid.codes.largest + 1
            return torch.where(codes < 0, codes + half, codes - half)
        return codes + {"zero point up": 1, "zero point down": -1}.get(self.mistake, 0)

    def _mistaken(self, scales: Tensor) -> Tensor:
        axis = -1 if scales.shape[-1] > 1 else -2
        match self.mistake:
            case "inverted":
                return 1 / scales
            case "first group":
                return scales.narrow(axis, 0, 1).expand_as(scales)
            case "group before" | "group after":
                return scales.roll(1 if self.mistake == "group before" else -1, axis)
            case "transposed":
                return scales.mT.reshape(scales.shape)
            case "swizzled" | "unswizzled" if (order := swizzled_order(*scales.shape[-2:])) is not None:
                order = order if self.mistake == "unswizzled" else order.argsort()
                return scales.flatten(-2)[..., order.to(scales.device)].view(scales.shape)
        return scales


def blocks(name: str, either_axis: bool) -> list[Block]:
    """Returns the usual extents of a scale. Where the axis of the sum is not known, groups may lie along either."""
    groups = (_OWN_GROUP[name],) if name in _OWN_GROUP else _GROUPS
    found = [(1, each) for each in groups] + ([(each, 1) for each in groups] if either_axis else [])
    return found if name in _OWN_GROUP else [(1, 0), (0, 0), (0, 1), *found, *((each, each) for each in _GROUPS[1:])]


def schemes(name: str, either_axis: bool) -> Iterator[Scheme]:
    for grid in _GRIDS[name]:
        yield from (Scheme(grid, each) for each in ([(0, 0)] if grid.scaling == "none" else blocks(name, either_axis)))


def usual(name: str, block: Block | None = None) -> Scheme:
    return Scheme(_GRIDS[name][0], block or blocks(name, False)[0])


def coarsest(name: str) -> Scheme:
    return usual(name, None if name in _OWN_GROUP else (0, 0))
