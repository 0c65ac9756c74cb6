"""Each token's experts as a row of bits."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import Inputs, fill, in_triton, presets

Tensor = torch.Tensor


def pack_bitmatrix(topk_ids: Tensor, n_experts: int) -> Tensor:
    experts = torch.arange(-(-n_experts // 32) * 32, device=topk_ids.device)
    chosen = (topk_ids[..., None] == experts).any(1)
    words = (chosen * 2 ** (experts % 32)).view(len(topk_ids), -1, 32).sum(-1)
    return words.int()  # Bit 31 makes a word negative.


def inputs(draw: Draw, R: int, K: int, E: int) -> Inputs:
    return {"topk_ids": draw.integers(R, K, high=E), "n_experts": E}


OP = Op(
    name="pack_bitmatrix",
    family="Mixture of experts",
    summary="Packs each token's experts into 32-bit words. A negative id sets no bit.",
    formula="bit e % 32 of words[r, e // 32] = (e in ids[r])",
    sizes={"R": Size("Tokens"), "K": Size("Experts for a token"), "E": Size("Experts", maximum=2**20)},
    dtypes=("int64",),
    presets=presets(
        inputs,
        default={"R": 130, "K": 8, "E": 70},
        published=("One word, and no high bit", {"R": 128, "K": 2, "E": 8}),
        small={"R": 40},
        ragged={"R": 35, "K": 37, "E": 33},
        large={"R": 32768, "E": 256},
        borders=("Ids at the ends of words, a repeat, and -1", {"K": 5, "E": 64}, fill(topk_ids=[31, 32, 63, 31, -1])),
    ),
    inputs=inputs,
    reference=pack_bitmatrix,
    candidates=in_triton("pack_bitmatrix"),
    outputs={"words": {"R": "R", "word": "cdiv(E, 32)"}},
)
