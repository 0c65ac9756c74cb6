from dataclasses import replace

from kernelscope import Draw, Op, Preset
from kernelscope.references import gqa_flash_attention
from kernelscope.references.common import Inputs
from kernelscope.references.gallery import fault_of


def inputs(draw: Draw, B: int, HKV: int, G: int, T: int, D: int) -> Inputs:
    """Draws values small enough for the right kernel to meet a tolerance of 1e-2 in bf16, as a test's author would."""
    return {name: each / 2 for name, each in gqa_flash_attention.inputs(draw, B, HKV, G, T, D).items()}


def _small_gradient(draw: Draw, **sizes: int) -> Inputs:
    """Shrinks d_out, since one lost query of 65 weighs far more than one of 1,025."""
    drawn = inputs(draw, **sizes)
    return drawn | {"d_out": drawn["d_out"] / 16}


_SMALL = Preset({"HKV": 1, "T": 40}, "Quick in the interpreter")


def entry(name: str, summary: str, small: Preset = _SMALL) -> Op:
    presets = {"default": Preset({"B": 1, "HKV": 2, "G": 2, "T": 1025, "D": 64}), "small": small}
    return fault_of(gqa_flash_attention.OP, __name__, name, summary, presets=presets, inputs=inputs)


OPS = (
    entry("leaky_mask", "Flash attention that masks by adding -100 before the scale, so the future keeps some weight."),
    entry("short_ln2", "Flash attention whose backward pass takes 0.69 for ln 2, so dq is 0.45% too small."),
    entry(
        "lost_queries",
        "Flash attention whose dk and dv leave out the last, partial tile of queries.",
        replace(_SMALL, sizes={"HKV": 1, "T": 65}, inputs=_small_gradient),
    ),
)
