"""The layout in which tensor cores take block scales."""

import torch

_ROWS, _COLUMNS, _LANES = 128, 4, 32


def swizzled_order(rows: int, columns: int) -> torch.Tensor | None:
    """Returns the row-major offset of the scale at each place of the swizzled layout, if it needs no padding."""
    if rows % _ROWS or columns % _COLUMNS:
        return None
    offsets = torch.arange(rows * columns, device="cpu").view(
        -1, _ROWS // _LANES, _LANES, columns // _COLUMNS, _COLUMNS
    )
    return offsets.permute(0, 3, 2, 1, 4).flatten()
