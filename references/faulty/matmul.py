from kernelscope.references import linear
from kernelscope.references.gallery import MATRICES, entries

entry = entries(__name__)
_LINEAR = linear.linear, linear.inputs
OPS = (
    entry(
        "silent_tf32", "An fp32 matmul that leaves tl.dot at its default, TF32.", *_LINEAR, MATRICES, dtypes=("fp32",)
    ),
    entry(
        "short_reduction",
        "A matmul that drops the last, partial step along K.",
        *_LINEAR,
        {**MATRICES, "K": (2050, 514)},
    ),
    entry("swapped_axes", "A matmul that stores its result transposed.", *_LINEAR, MATRICES),
    entry("racing_splits", "A split-K matmul whose parts are added without atomics.", *_LINEAR, MATRICES),
    entry(
        "unzeroed_splits",
        "A split-K matmul that adds its parts into memory which it never cleared.",
        *_LINEAR,
        MATRICES,
    ),
)
