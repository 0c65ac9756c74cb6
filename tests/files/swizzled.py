"""Doubles a matrix with a persistent grid, whose programs take their tiles in an odd order."""

import torch
import triton
import triton.language as tl

M = 40
N = 72


class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x


@triton.jit
def double(x_ptr, y_ptr, M, N, SKIP: tl.constexpr, STEP: tl.constexpr, TILE: tl.constexpr):
    down = tl.cdiv(M, TILE)
    for tile in range(tl.program_id(0), down * tl.cdiv(N, TILE) - SKIP, STEP):
        rows = (down - 1 - tile % down) * TILE + tl.arange(0, TILE)[:, None]
        columns = tile // down * TILE + tl.arange(0, TILE)[None, :]
        inside = (rows < M) & (columns < N)
        tl.store(y_ptr + rows * N + columns, 2 * tl.load(x_ptr + rows * N + columns, inside), inside)  # store


def launch(x, programs=4, skip=0):
    y = torch.zeros_like(x)
    double[(programs,)](x, y, *x.shape, skip, 4, TILE=16)
    return y


def persistent(x):
    return launch(x)


def copied(x):
    return launch(x.T.contiguous()).T.double().contiguous().to(x.dtype)


def twice(x):
    return launch(x, programs=5)


def short(x):
    return launch(x, skip=1)


def computed(x):
    return launch(x / 2) * 2


def get_inputs():
    return [torch.randn(M, N)]
