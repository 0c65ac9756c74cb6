"""Cross-entropy of logits against class indices, one loss for each position. The contract is InfiniCore's."""

import torch

from kernelscope import Draw, Op, Preset, Size, Tolerance
from kernelscope.references.common import in_triton, upcast


def cross_entropy(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Returns the loss at each position, which is 0 for a target outside the vocabulary."""
    values = upcast(logits)
    valid = (target >= 0) & (target < logits.shape[-1])
    chosen = values.gather(-1, (target * valid).unsqueeze(-1)).squeeze(-1)
    return torch.where(valid, values.logsumexp(-1) - chosen, 0.0).to(logits.dtype)


def inputs(draw: Draw, B: int, T: int, V: int, row_gap: int, scale: float) -> dict[str, torch.Tensor]:
    rows = draw.uniform(B, T, V + row_gap, high=scale)
    rows[..., V:] = torch.nan  # A kernel that takes the rows for contiguous reads these.
    return {"logits": rows[..., :V], "target": draw.integers(B, T, high=V)}


OP = Op(
    name="cross_entropy",
    family="Loss",
    summary="The loss at each position, with no reduction, class weights or smoothing.",
    formula="loss = logsumexp(logits) − logits[target]",
    sizes={
        "B": Size("Batch"),
        "T": Size("Positions"),
        "V": Size("Vocabulary"),
        "row_gap": Size("Unused elements after each row of logits; above 0 the rows are strided", minimum=0),
        "scale": Size("Logits are uniform from 0 up to this", minimum=0, maximum=60000, kind="float"),
    },
    presets={
        "published": Preset({"B": 1, "T": 128, "V": 32000, "row_gap": 0, "scale": 1.0}, "A full vocabulary"),
        "published-tiny": Preset({"B": 2, "T": 4, "V": 10}, "The smallest published case"),
        "published-batch": Preset({"B": 4, "T": 512, "V": 1000}, "The published case with many rows"),
        "strided": Preset({"B": 2, "T": 9, "V": 1000, "row_gap": 24, "scale": 8.0}, "Rows with a gap between them"),
        "large-logits": Preset({"B": 2, "T": 8, "V": 5000, "scale": 100.0}, "exp overflows unless the maximum is out"),
        "ragged": Preset({"B": 3, "T": 7, "V": 4099, "scale": 8.0}, "The last tile holds three logits"),
        "large": Preset({"B": 4, "T": 512, "scale": 8.0}, "Enough to fill a GPU"),
        "small": Preset({"B": 4, "T": 12, "V": 300, "scale": 8.0}, "Quick in the interpreter"),
    },
    inputs=inputs,
    reference=cross_entropy,
    candidates=in_triton("cross_entropy"),
    outputs={"loss": ("B", "T")},
    published={"fp32": Tolerance(1e-5, 1e-5), "fp16": Tolerance(1e-3, 1e-2), "bf16": Tolerance(1e-2, 2e-2)},
)
