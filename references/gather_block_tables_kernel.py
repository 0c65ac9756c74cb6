"""Copies the used part of chosen rows of the block tables into batch order."""

import torch

from kernelscope import Draw, Op, Require, Size
from kernelscope.references import batch
from kernelscope.references.common import INTEGERS, Inputs, fill, in_triton, presets

Tensor = torch.Tensor


def gather_block_tables_kernel(idx_mapping: Tensor, source: Tensor, destination: Tensor, num_blocks: Tensor) -> Tensor:
    used = torch.arange(source.shape[2], device=source.device) < num_blocks[:, idx_mapping, None]
    rows = destination[:, : len(idx_mapping)]
    rows.copy_(torch.where(used, source[:, idx_mapping], rows))
    return destination


def inputs(draw: Draw, G: int, R: int, Q: int, MB: int) -> Inputs:
    return {
        "idx_mapping": draw.integers(R, high=Q),
        "source": batch.numbers(draw, G, Q, MB, low=0, high=1000),
        "destination": torch.full((G, Q, MB), -7, dtype=torch.int32),
        "num_blocks": batch.numbers(draw, G, Q, low=0, high=MB + 1),
    }


def _published(given: Inputs) -> None:
    _, Q, MB = given["source"].shape
    given["destination"].zero_()
    given["idx_mapping"].copy_(2 * torch.arange(len(given["idx_mapping"])) % Q)
    given["num_blocks"].remainder_(15).add_(1).clamp_(max=MB)


OP = Op(
    name="gather_block_tables_kernel",
    family="Block tables",
    summary="Copies the used part of each chosen request's row into the batch's order. The rest keeps its values.",
    formula="dst[g, b, :n] = src[g, r, :n],  r = idx_mapping[b], n = num_blocks[g, r]",
    sizes={
        "G": Size("Cache groups", maximum=1024),
        "R": Size("Entries in the batch"),
        "Q": Size("Request slots"),
        "MB": Size("Blocks in a row"),
    },
    requires=(Require("R <= Q", "R", "The destination needs a row for each entry."),),
    dtypes=INTEGERS,
    presets=presets(
        inputs,
        default={"G": 2, "R": 6, "Q": 16, "MB": 32},
        published=("A destination of zeros, and a sorted mapping", {"G": 1, "R": 4}, _published),
        small={"R": 4, "Q": 7},
        ragged={"G": 3, "R": 5, "MB": 1031},
        large={"G": 4, "R": 1024, "Q": 1024, "MB": 8192},
        empty_rows=("Nothing is copied", {}, fill(num_blocks=0)),
        full_rows=("Whole rows are copied", {}, fill(num_blocks=32)),
    ),
    inputs=inputs,
    reference=gather_block_tables_kernel,
    candidates=in_triton("gather_block_tables_kernel"),
    outputs={"destination": ("G", "Q", "MB")},
    aliases={"src_block_table_ptrs": "source", "dst_block_table_ptrs": "destination"},
)
