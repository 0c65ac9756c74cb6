"""The log-probabilities of given tokens."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import Inputs, fill, in_triton, presets, upcast

Tensor = torch.Tensor


def topk_log_softmax_kernel(logits: Tensor, token_ids: Tensor) -> Tensor:
    return upcast(logits).log_softmax(1).gather(1, token_ids)


def inputs(draw: Draw, R: int, V: int, K: int, scale: float) -> Inputs:
    return {"logits": draw.normal(R, V, std=scale), "token_ids": draw.integers(R, K, high=V)}


OP = Op(
    name="topk_log_softmax_kernel",
    family="Sampling",
    summary="The log-probabilities of the given tokens, over the whole vocabulary, in fp32.",
    formula="out[r, j] = logits[r, ids[r, j]] − logsumexp(logits[r])",
    sizes={
        "R": Size("Rows"),
        "V": Size("Vocabulary"),
        "K": Size("Ids in a row"),
        "scale": Size("Standard deviation of the logits", 0, 10000, "float"),
    },
    presets=presets(
        inputs,
        default={"R": 8, "V": 32003, "K": 10, "scale": 30.0},
        published=("Small logits", {"V": 32000, "scale": 1.0}),
        small={"R": 6, "V": 500},
        ragged={"R": 3, "V": 1027, "K": 131},
        large={"R": 256, "V": 128256, "K": 20},
        one_id=("K is 1", {"K": 1}),
        ends=("The first id, twice, and the last", {"K": 3}, fill(token_ids=[0, 499, 0])),
        masked=(
            "An id whose logit is -inf",
            {},
            lambda given: given["logits"].scatter_(1, given["token_ids"][:, :1], -torch.inf),
        ),
    ),
    inputs=inputs,
    reference=topk_log_softmax_kernel,
    candidates=in_triton("topk_log_softmax_kernel"),
    outputs={"out": ("R", "K")},
)
