"""Records what each request sampled."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references import batch
from kernelscope.references.common import INTEGERS, Inputs, fill, in_triton, presets

Tensor = torch.Tensor


def post_update_kernel(
    idx_mapping: Tensor,
    num_computed_tokens: Tensor,
    last_sampled_tokens: Tensor,
    output_bin_counts: Tensor,
    sampled_tokens: Tensor,
    num_sampled: Tensor,
    num_rejected: Tensor,
    query_start_loc: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    for b, r, lo, hi in batch.entries(idx_mapping, query_start_loc):
        for token in sampled_tokens[b, : int(num_sampled[b])].tolist():
            output_bin_counts[r, token] += 1
            last_sampled_tokens[r] = token
        num_computed_tokens[r] += hi - lo - num_rejected[b]
    return num_computed_tokens, last_sampled_tokens, output_bin_counts


def inputs(draw: Draw, R: int, Q: int, T: int, V: int, S: int) -> Inputs:
    drawn, sampled = batch.draw_batch(draw, R, Q, T), batch.numbers(draw, R, low=0, high=S + 2)
    tokens = batch.numbers(draw, R, S + 1, low=0, high=V)
    tokens[::2, 1:2] = tokens[::2, :1]  # A repeat counts each time.
    return {
        "idx_mapping": drawn["idx_mapping"],
        "num_computed_tokens": batch.numbers(draw, Q, low=0, high=50),
        "last_sampled_tokens": -batch.numbers(draw, Q),
        "output_bin_counts": batch.numbers(draw, Q, V, high=9),
        "sampled_tokens": tokens.masked_fill(torch.arange(S + 1) >= sampled[:, None], -1),
        "num_sampled": sampled,
        "num_rejected": batch.numbers(draw, R, low=0, high=3),
        "query_start_loc": drawn["query_start_loc"],
    }


def _published(given: Inputs) -> None:
    batch.as_published(given)
    fill(output_bin_counts=0, last_sampled_tokens=0)(given)
    given["num_sampled"].clamp_(1, max(1, given["sampled_tokens"].shape[1] - 1))
    given["sampled_tokens"].abs_().remainder_(given["output_bin_counts"].shape[1])


OP = Op(
    name="post_update_kernel",
    family="Input batch",
    summary="Counts each request's sampled tokens, keeps the last, and moves its count of computed tokens on.",
    formula="bins[r, token] += 1;  last[r] = its last token;  computed[r] += n − rejected",
    sizes=batch.SIZES | {"V": Size("Vocabulary", maximum=2**30), "S": Size("The most drafts", minimum=0)},
    requires=(batch.FITS,),
    dtypes=INTEGERS,
    presets=presets(
        inputs,
        default={"R": 9, "Q": 16, "T": 100, "V": 32003, "S": 5},
        published=("Slots in order, and counts of zero", batch.PUBLISHED | {"V": 32000}, _published),
        small={"R": 6, "Q": 8, "T": 40, "V": 50},
        ragged={"R": 5, "Q": 7, "T": 53, "V": 11, "S": 9},
        none_sampled=("m is 0", {}, fill(num_sampled=0)),
        all_sampled=("m is S + 1, all of one token", {}, fill(num_sampled=6, sampled_tokens=49)),
    ),
    inputs=inputs,
    reference=post_update_kernel,
    candidates=in_triton("post_update_kernel"),
    outputs={"num_computed_tokens": ("Q",), "last_sampled_tokens": ("Q",), "output_bin_counts": ("Q", "V")},
)
