"""Inputs that expose faults: other values, and other layouts in memory. engine/loading/variants.py makes them."""

AS_GIVEN = "as-given"
CASTS = (AS_GIVEN, "fp32", "fp16", "bf16", "fp64")  # the dtypes in which a user's own code can be run
VALUES = {
    AS_GIVEN: "As the op or the file makes them",
    "normal": "Normal, with mean 0 and deviation 1",
    "uniform": "Uniform from 0 to 1",
    "large": "Normal times 100: exp overflows, and so do squares in fp16",
    "tiny": "Normal times 1e-4: an epsilon matters, and squares vanish in fp16",
    "large-mean": "Normal plus 1000: a one-pass variance cancels",
    "ties": "Normal, rounded to whole numbers: many equal maxima, and exact zeros",
    "infinities": "Normal, with -inf in every fourth row, as a mask leaves it",
}
LAYOUTS = {
    AS_GIVEN: "As the op or the file makes them",
    "contiguous": "Row-major, with no gaps",
    "transposed": "The last two axes are exchanged in memory",
    "padded": "A gap, filled with NaN, follows each row",
    "offset": "Starts one element into its storage, so that it is not aligned",
}
