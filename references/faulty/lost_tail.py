from dataclasses import replace

from kernelscope import Preset
from kernelscope.references import linear
from kernelscope.references.gallery import FAULTY, candidates

OP = replace(
    linear.OP,
    name="lost_tail",
    family=FAULTY,
    summary="A linear layer whose grid is rounded down, so that its last, partial tiles are never computed.",
    dtypes=("fp16", "bf16", "fp32"),
    presets={
        "default": Preset({"M": 256, "K": 2048, "N": 420}, "The last tile holds 36 columns"),
        "small": Preset({"M": 64, "K": 256, "N": 150}, "Quick in the interpreter"),
    },
    candidates=candidates("lost_tail", "kernelscope.kernels.faulty.lost_tail:linear"),
)
