"""Each token's position in its sequence, and each sequence's length."""

import torch

from kernelscope import Draw, Op
from kernelscope.references import batch
from kernelscope.references.common import INTEGERS, Inputs, fill, in_triton, presets

Tensor = torch.Tensor


def prepare_pos_seq_lens_kernel(
    idx_mapping: Tensor, query_start_loc: Tensor, num_computed_tokens: Tensor, pos: Tensor, seq_lens: Tensor
) -> tuple[Tensor, Tensor]:
    seq_lens.zero_()
    for b, r, lo, hi in batch.entries(idx_mapping, query_start_loc):
        pos[lo:hi] = num_computed_tokens[r] + torch.arange(hi - lo, device=pos.device)
        seq_lens[b] = num_computed_tokens[r] + hi - lo
    return pos, seq_lens


def inputs(draw: Draw, R: int, Q: int, T: int) -> Inputs:
    buffers = {"pos": -batch.numbers(draw, T).long(), "seq_lens": -batch.numbers(draw, Q)}
    return batch.draw_batch(draw, R, Q, T) | {"num_computed_tokens": batch.numbers(draw, Q, low=0, high=50)} | buffers


def _published(given: Inputs) -> None:
    batch.as_published(given, len(given["pos"]))
    fill(pos=0, seq_lens=0)(given)


OP = Op(
    name="prepare_pos_seq_lens_kernel",
    family="Input batch",
    summary="Gives each token its position, and each entry its sequence's length. Unused lengths become 0.",
    formula="pos[lo + i] = c + i;  seq_lens[b] = c + n;  seq_lens[R:] = 0",
    sizes=batch.SIZES,
    requires=(batch.FITS,),
    dtypes=INTEGERS,
    presets=presets(
        inputs,
        default={"R": 9, "Q": 16, "T": 100},
        published=("Slots in order, and buffers of zeros", batch.PUBLISHED, _published),
        small={"R": 6, "Q": 8, "T": 40},
        ragged={"R": 5, "Q": 1031, "T": 53},
        no_entries=("R is 0", {"R": 0}),
        every_slot=("R is Q, and most entries have no token", {"R": 8, "T": 3}),
        long_range=("More tokens than a tile holds", {"R": 1, "T": 1500}),
    ),
    inputs=inputs,
    reference=prepare_pos_seq_lens_kernel,
    candidates=in_triton("prepare_pos_seq_lens_kernel"),
    outputs={"pos": ("T",), "seq_lens": ("Q",)},
)
