import torch

from kernelscope import Draw
from kernelscope.references.gallery import ROWS, TOKENS, Tensor, causal_attention, entries, rows_of, softmax, tokens

entry = entries(__name__)


def masked(draw: Draw, rows: int, width: int) -> dict[str, Tensor]:
    """Draws logits of which the first row is masked whole, so that its result is NaN."""
    lengths = torch.arange(rows)[:, None] * width // rows
    return {"x": draw.normal(rows, width).masked_fill(torch.arange(width) >= lengths, -torch.inf)}


OPS = (
    entry("online_softmax", "A softmax in one pass over tiles, on peaked logits.", softmax, rows_of(std=6), ROWS),
    entry(
        "masked_log_softmax",
        "A log-softmax whose results hold -inf and NaN.",
        lambda x: x.log_softmax(-1),
        masked,
        ROWS,
    ),
    entry(
        "flash_attention",
        "Tiled causal attention, against a reference that works in fp32 inside.",
        causal_attention,
        tokens,
        TOKENS,
    ),
)
