"""Puts each decoding request's last token and its drafts at the end of its range."""

import torch

from kernelscope import Draw, Op, Require, Size
from kernelscope.references import batch
from kernelscope.references.common import INTEGERS, Inputs, fill, in_triton, presets

Tensor = torch.Tensor


def combine_sampled_and_draft_tokens_kernel(
    input_ids: Tensor,
    idx_mapping: Tensor,
    last_sampled_tokens: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    prefill_len: Tensor,
    draft_tokens: Tensor,
    cu_num_logits: Tensor,
    num_logits: int,
) -> Tensor:
    logits_indices = input_ids.new_zeros(num_logits, dtype=torch.int64)
    for b, r, _, hi in batch.entries(idx_mapping, query_start_loc):
        first, end = cu_num_logits[b : b + 2].tolist()
        m = end - first
        logits_indices[first:end] = torch.arange(hi - m, hi)
        if seq_lens[b] > prefill_len[r]:
            input_ids[hi - m] = last_sampled_tokens[r]
            input_ids[hi - m + 1 : hi] = draft_tokens[r, : m - 1]
    return logits_indices


def inputs(draw: Draw, R: int, Q: int, T: int, S: int) -> Inputs:
    drawn = batch.draw_batch(draw, R, Q, T, fewest=1)
    counts = batch.numbers(draw, R, high=S + 2).minimum(drawn["query_start_loc"].diff())
    return {
        "input_ids": -batch.numbers(draw, T),
        "idx_mapping": drawn["idx_mapping"],
        "last_sampled_tokens": batch.numbers(draw, Q),
        "query_start_loc": drawn["query_start_loc"],
        "seq_lens": batch.numbers(draw, R, low=60, high=100),
        "prefill_len": batch.numbers(draw, Q, low=50, high=80),
        "draft_tokens": batch.numbers(draw, Q, S),
    } | _logits(counts)


def _logits(counts: Tensor) -> Inputs:
    return {"cu_num_logits": torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int(), "num_logits": int(counts.sum())}


def _published(given: Inputs) -> Inputs:
    batch.as_published(given, len(given["input_ids"]))
    given["input_ids"].zero_()
    return _logits(given["query_start_loc"].diff().clamp_max(given["draft_tokens"].shape[1] + 1))


OP = Op(
    name="combine_sampled_and_draft_tokens_kernel",
    family="Input batch",
    summary="Puts each decoding request's last token and drafts at the end of its range, and lists its logits.",
    formula="input_ids[hi−m : hi] = last[r], drafts[r, : m−1];  logits_indices = hi−m … hi−1",
    sizes=batch.SIZES | {"R": Size("Entries in the batch"), "S": Size("The most drafts", minimum=0)},
    requires=(batch.FITS, Require("R <= T", "T", "Each entry needs a token.")),
    dtypes=INTEGERS,
    presets=presets(
        inputs,
        default={"R": 9, "Q": 16, "T": 100, "S": 5},
        published=("Slots in order, and five drafts for each", batch.PUBLISHED, _published),
        small={"R": 6, "Q": 8, "T": 40},
        ragged={"R": 5, "Q": 7, "T": 900, "S": 300},
        no_drafts=("m is 1", {"S": 0}),
        whole_range=("m is n", {"T": 9}, lambda given: _logits(given["query_start_loc"].diff())),
        still_prefilling=("No token is written", {}, fill(seq_lens=70, prefill_len=70)),
    ),
    inputs=inputs,
    reference=combine_sampled_and_draft_tokens_kernel,
    candidates=in_triton("combine_sampled_and_draft_tokens_kernel"),
    outputs={"logits_indices": ("logit",), "input_ids": ("T",)},
)
