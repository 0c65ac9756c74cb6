"""Appends new block ids to the requests' rows of the block tables."""

import torch

from kernelscope import Draw, Op, Require, Size
from kernelscope.references import batch
from kernelscope.references.common import INTEGERS, Inputs, fill, in_triton, presets

Tensor = torch.Tensor


def append_block_ids_kernel(
    req_indices: Tensor,
    cu_num_new_blocks: Tensor,
    new_block_ids: Tensor,
    overwrite: Tensor,
    num_blocks: Tensor,
    tables: Tensor,
) -> Tensor:
    for g, starts in enumerate(cu_num_new_blocks.tolist()):
        for b, (r, anew) in enumerate(zip(req_indices.tolist(), overwrite.tolist(), strict=True)):
            new = new_block_ids[g, starts[b] : starts[b + 1]]
            at = 0 if anew else int(num_blocks[g, r])
            tables[g, r, at : at + len(new)] = new
            num_blocks[g, r] = at + len(new)
    return tables


def inputs(draw: Draw, G: int, R: int, Q: int, MB: int, most: int) -> Inputs:
    counts = batch.numbers(draw, G, R, low=0, high=most + 1)
    return {
        "req_indices": draw.permutation(Q)[:R].int(),
        "cu_num_new_blocks": torch.nn.functional.pad(counts.cumsum(1), (1, 0)).int(),
        "new_block_ids": batch.numbers(draw, G, R * most, low=0, high=1000),
        "overwrite": torch.arange(R) % 3 == 1,
        "num_blocks": batch.numbers(draw, G, Q, low=0, high=MB - most + 1),
        "tables": batch.numbers(draw, G, Q, MB, low=1000, high=2000),
    }


def _published(given: Inputs) -> None:
    R, new_ids = len(given["req_indices"]), given["new_block_ids"].shape[1]
    starts = list(range(0, new_ids + 1, new_ids // R))
    fill(req_indices=list(range(R)), cu_num_new_blocks=starts, overwrite=False, num_blocks=0, tables=0)(given)


OP = Op(
    name="append_block_ids_kernel",
    family="Block tables",
    summary="Appends new block ids to each request's row of a block table, or writes them over its start.",
    formula="table[g, r, at : at+n] = new ids;  num_blocks[g, r] = at + n",
    sizes={
        "G": Size("Cache groups", maximum=1024),
        "R": Size("Entries in the batch"),
        "Q": Size("Request slots"),
        "MB": Size("Blocks in a row"),
        "most": Size("The most new ids for an entry"),
    },
    requires=(batch.FITS, Require("most <= MB", "most", "They must fit in a row.")),
    dtypes=INTEGERS,
    presets=presets(
        inputs,
        default={"G": 2, "R": 6, "Q": 16, "MB": 32, "most": 9},
        published=("Empty tables, and requests in order", {"G": 1, "R": 4, "most": 2}, _published),
        small={"R": 4, "Q": 7},
        ragged={"G": 3, "R": 5, "MB": 19, "most": 7},
        nothing_new=("With overwrite, the count drops to 0", {}, fill(cu_num_new_blocks=0)),
        full_row=("Rows are filled exactly", {"R": 2}, fill(cu_num_new_blocks=[0, 9, 18], num_blocks=23)),
        many=(
            "More ids than a tile holds",
            {"R": 2, "MB": 2100, "most": 1500},
            fill(cu_num_new_blocks=[0, 1500, 2525]),
        ),
    ),
    inputs=inputs,
    reference=append_block_ids_kernel,
    candidates=in_triton("append_block_ids_kernel"),
    outputs={"tables": ("G", "Q", "MB"), "num_blocks": ("G", "Q")},
    aliases={"block_table_ptrs": "tables"},
)
