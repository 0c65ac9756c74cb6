"""Copies the next chunk of each unfinished prompt into the batch's tokens."""

import torch

from kernelscope import Draw, Op, Require, Size
from kernelscope.references import batch
from kernelscope.references.common import INTEGERS, Inputs, fill, in_triton, presets

Tensor = torch.Tensor


def prepare_prefill_inputs_kernel(
    input_ids: Tensor,
    next_prefill_tokens: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    prefill_token_ids: Tensor,
    prefill_len: Tensor,
    num_computed_tokens: Tensor,
) -> tuple[Tensor, Tensor]:
    for _, r, lo, hi in batch.entries(idx_mapping, query_start_loc):
        done, length = int(num_computed_tokens[r]), int(prefill_len[r])
        if done < length:
            input_ids[lo:hi] = prefill_token_ids[r, done : done + hi - lo]
            if done + hi - lo < length:
                next_prefill_tokens[r] = prefill_token_ids[r, done + hi - lo]
    return input_ids, next_prefill_tokens


def inputs(draw: Draw, R: int, Q: int, T: int, P: int) -> Inputs:
    computed = batch.numbers(draw, Q, low=0, high=P - T + 1)
    left = batch.numbers(draw, Q, low=-(T // 8), high=T // 2 + 2)  # Some prompts are finished, and some nearly so.
    return {
        "input_ids": -batch.numbers(draw, T),
        "next_prefill_tokens": -batch.numbers(draw, Q),
        **batch.draw_batch(draw, R, Q, T),
        "prefill_token_ids": batch.numbers(draw, Q, P),
        "prefill_len": (computed + left).clamp(0, P),
        "num_computed_tokens": computed,
    }


def _published(given: Inputs) -> None:
    batch.as_published(given, len(given["input_ids"]))
    fill(input_ids=0, next_prefill_tokens=0)(given)
    given["prefill_len"].remainder_(50).add_(50).clamp_(max=given["prefill_token_ids"].shape[1])
    given["num_computed_tokens"].remainder_(20)


OP = Op(
    name="prepare_prefill_inputs_kernel",
    family="Input batch",
    summary="Copies the next chunk of each unfinished prompt into the batch, and notes the token after it.",
    formula="input_ids[lo:hi] = prompt[r, c : c+n];  next[r] = prompt[r, c+n]",
    sizes=batch.SIZES | {"P": Size("The longest prompt")},
    requires=(batch.FITS, Require("T <= P", "T", "A chunk must fit in a prompt.")),
    dtypes=INTEGERS,
    presets=presets(
        inputs,
        default={"R": 9, "Q": 16, "T": 100, "P": 128},
        published=("Slots in order, and buffers of zeros", batch.PUBLISHED, _published),
        small={"R": 6, "Q": 8, "T": 40},
        ragged={"R": 5, "Q": 7, "T": 53, "P": 67},
        finished=("Every prompt has finished", {}, fill(prefill_len=5, num_computed_tokens=5)),
        last_chunk=(
            "A chunk that ends with its prompt, and an empty one",
            {"R": 2},
            fill(query_start_loc=[0, 7, 7], prefill_len=10, num_computed_tokens=3),
        ),
        long_chunk=("More tokens than a tile holds", {"R": 1, "T": 1500, "P": 2000}, fill(prefill_len=2000)),
    ),
    inputs=inputs,
    reference=prepare_prefill_inputs_kernel,
    candidates=in_triton("prepare_prefill_inputs_kernel"),
    outputs={"input_ids": ("T",), "next_prefill_tokens": ("Q",)},
)
