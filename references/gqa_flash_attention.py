"""Causal attention in which a group of query heads shares each key and value head, with its gradients."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import HALF_FIRST, Inputs, in_triton, presets, upcast
from kernelscope.references.gradients import with_gradients

Tensor = torch.Tensor


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Takes q as [B, H, T, D], and k and v as [B, HKV, T, D]. Neighbouring query heads form a group."""
    _, H, T, D = q.shape
    keys, values = (upcast(each).repeat_interleave(H // k.shape[1], 1) for each in (k, v))
    scores = upcast(q) @ keys.mT * D**-0.5
    future = torch.ones(T, T, dtype=torch.bool, device=q.device).triu(1)
    weights: Tensor = scores.masked_fill(future, -torch.inf).softmax(-1)
    return (weights @ values).to(q.dtype)


def gqa_flash_attention(q: Tensor, k: Tensor, v: Tensor, d_out: Tensor) -> tuple[Tensor, ...]:
    return with_gradients(attention, (q, k, v), d_out)


def inputs(draw: Draw, B: int, HKV: int, G: int, T: int, D: int) -> Inputs:
    heads = {"q": HKV * G, "k": HKV, "v": HKV, "d_out": HKV * G}
    return {name: draw.normal(B, count, T, D) for name, count in heads.items()}


def _large_scores(given: Inputs) -> None:
    """Raises every score by about 100, which a softmax ignores unless its exp overflows."""
    for name in "qk":
        given[name][..., 0] = 10 * given[name].shape[-1] ** 0.25


_QUERIES = {"B": "B", "H": "HKV * G", "T": "T", "D": "D"}
_KEYS = ("B", "HKV", "T", "D")

OP = Op(
    name="gqa_flash_attention",
    family="Attention",
    summary="Causal flash attention with grouped heads, forward and backward.",
    formula="out = softmax(causal(q·kᵀ / √D))·v;  dq, dk, dv = its gradients under d_out",
    sizes={
        "B": Size("Sequences"),
        "HKV": Size("Key and value heads"),
        "G": Size("Query heads that share each of them"),
        "T": Size("Tokens"),
        "D": Size("Width of a head", maximum=128),
    },
    dtypes=HALF_FIRST,
    presets=presets(
        inputs,
        default={"B": 2, "HKV": 2, "G": 3, "T": 613, "D": 80},
        published=("The heads of Llama 3 8B", {"B": 1, "HKV": 8, "G": 4, "T": 1024, "D": 128}),
        small={"B": 1, "HKV": 1, "G": 2, "T": 40, "D": 16},
        ragged={"HKV": 2, "T": 67, "D": 24},
        large={"B": 4, "HKV": 4, "G": 4, "T": 1024, "D": 128},
        large_scores=("Scores whose exp overflows fp32", {}, _large_scores),
    ),
    inputs=inputs,
    reference=gqa_flash_attention,
    candidates=in_triton("gqa_flash_attention"),
    outputs={"out": _QUERIES, "dq": _QUERIES, "dk": _KEYS, "dv": _KEYS},
)
