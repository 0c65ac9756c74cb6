"""Sums of rows, a few columns at a time. Only the first BUSY rows of x are summed, and the others give zero."""

import torch
import triton
import triton.language as tl

ROWS, COLUMNS, BUSY = 4096, 1024, 4096


@triton.jit
def row_sums(x_ptr, y_ptr, columns, busy):
    row, total = tl.program_id(0), 0.0
    if row >= busy:
        return
    for start in range(0, columns, 8):
        at = start + tl.arange(0, 8)
        total += tl.sum(tl.load(x_ptr + row * columns + at, at < columns, 0.0))
    tl.store(y_ptr + row, total)


class Model(torch.nn.Module):
    def forward(self, x):
        return x.sum(1) * (torch.arange(len(x), device=x.device) < BUSY)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = x.new_zeros(len(x))
        row_sums[(len(x),)](x, y, x.shape[1], BUSY)
        return y


def get_inputs():
    return [torch.randn(ROWS, COLUMNS)]
