"""The constants of the noise model and the fp32 probe, each with its reason. docs/verdicts.md gives the method."""

# A few runs of the truth under jitter are enough, since spreads are pooled over like elements.
INPUT_JITTER_RUNS = 4
EVERY_OP_JITTER_RUNS = 2
HIGH_PRECISION_PAIRS = 2
# Whole numbers up to this are masks, labels and counts, which bf16 holds exactly.
SMALL_INTEGERS = 256
# The memory that the float64 runs take, in bytes for each element.
BYTES_PER_INPUT, BYTES_PER_OUTPUT = 24, 120

# The eps that each declared precision allows inside. TF32's is doubled, since it is cut and not rounded.
DECLARED_EPS = {"tf32": 2**-9, "fp16": 2**-10, "bf16": 2**-7}
# Each TF32 product in a chain adds a bias in the same direction. Past this many, they are mostly side by side.
MOST_CHAINED_MATMULS = 4

# A running sum loses about the root of its length in roundings. Fast exp and log need the least slack by themselves.
SLACK_PER_ROOT_OF_SUM, LEAST_SLACK, MOST_SLACK = 0.6, 32.0, 400.0
# A slack under this is not worth setting apart, and it is measured on values this far above their noise.
NOTABLE_SLACK, CLEAR_OF_NOISE = 1.5, 100

# A truth is refused if the reference is further from it than this share of its size plus so many spreads.
UNEXPLAINED_SHARE, UNEXPLAINED_SPREADS = 0.25, 8
# A truth this far under its own spread is zero but for float64's rounding, as a gradient is that cancels exactly.
ZERO_WITHIN_NOISE = 1e-5

# Masks use -1e4 and beyond for infinity, which lies at least this many times above the next value.
MASK_FILL, MASK_GAP = 9e3, 100
# Statistics over a shorter row would be mostly chance.
SHORTEST_ROW = 32

# The last rounding is in eps. fp8 steps are so coarse that the element limit must come to about one neighbour.
LAST_ROUNDING, LAST_ROUNDING_FP8 = 1 / 2, 1 / 6
# GPUs flush subnormals to zero in the dtypes whose smallest normal is under this, which are fp32 and bf16.
FLUSHED_BELOW = 1e-30
# No kernel rounds at every op, but any one op may be where an element cancels. The cap is in eps of the row's RMS.
EVERY_OP_SHARE, EVERY_OP_CAP = 1 / 3, 2
# A kernel may be as inexact as the reference, though never by so much of the row's RMS that zeros would do.
REFERENCE_ERROR_FACTOR, REFERENCE_ERROR_CAP = 1.6, 1 / 8
# The reference's own result must always pass, and its error counts only where it is more than the last rounding.
OWN_ERROR_SHARE, BEYOND_LAST_ROUNDING = 1 / 4, 1.01
# Formulas such as 1 + erf(x) cancel against a 1 that the reference's single op never shows.
# So this many eps of the row's RMS are always allowed.
HIDDEN_CANCELLATION = 8

# An element that jumps by more than this many mean spreads, at a tie or a threshold, must not loosen its whole row.
LARGEST_JUMP = 30
# Columns are pooled from this many rows on, and magnitudes in up to so many classes of at least so many elements.
FEWEST_ROWS_FOR_COLUMNS, MOST_MAGNITUDE_CLASSES, SMALLEST_CLASS = 16, 64, 32

# The probe runs only where a fault that matters could hide, and one leaves more than this share misrounded.
PROBE_MISROUNDED = 0.005
# An error under these shares of the 16-bit noise could be a cheap approximation, chosen because 16 bits hide it.
PROBE_SMALLEST_RMS, PROBE_SMALLEST_ELEMENT = 1 / 50, 0.5
# The run in fp32 is of the same kernel only if it stays within this many units of the 16-bit result.
PROBE_SAME_RESULT = 8.0
# An fp32 result hides nothing behind its own rounding, so there the unit is at most this many times fp32's noise.
PROBE_FP32_UNITS = 120
# Nearby inputs differ by bf16's eps. A fault's error then changes by less than this share, and a cast's by more.
PROBE_NEARBY, PROBE_STEADY = 2**-7, 0.3
