import torch
from torch.nn.functional import gelu

from kernelscope.references.gallery import ROWS, entries, rows_of, tiny_exp

entry = entries(__name__)
OPS = (
    entry("fast_exp", "tanh from the fast exp2, which cancels near zero.", torch.tanh, rows_of(), ROWS),
    entry("erf_gelu", "The exact GELU as 1 + erf, which cancels in the negative tail.", gelu, rows_of(std=2), ROWS),
    entry(
        "tiny_outputs",
        "Results near 1e-5, which are subnormal in fp16.",
        tiny_exp,
        rows_of(),
        ROWS,
    ),
)
