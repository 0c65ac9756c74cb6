from dataclasses import replace

from kernelscope import Preset
from kernelscope.references import linear
from kernelscope.references.gallery import FAULTY, candidates

OP = replace(
    linear.OP,
    name="bf16_accumulator",
    family=FAULTY,
    summary="A linear layer that keeps its running sum in bf16, so that every step along K rounds it again.",
    presets={
        "default": Preset({"M": 256, "K": 4096, "N": 512}, "A long sum"),
        "small": Preset({"M": 48, "K": 1024, "N": 96}, "Quick in the interpreter"),
    },
    candidates=candidates("bf16_accumulator", "kernelscope.kernels.faulty.bf16_accumulator:linear"),
)
