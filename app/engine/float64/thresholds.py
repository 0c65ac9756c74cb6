"""The constants of the noise model and of the float64 run, each with its reason. docs/verdicts.md gives the method."""

# A few runs of the truth under jitter are enough, since spreads are pooled over like elements.
INPUT_JITTER_RUNS = 4
EVERY_OP_JITTER_RUNS = 2
HIGH_PRECISION_PAIRS = 2
# Whole numbers up to this are masks, labels and counts, which bf16 holds exactly.
SMALL_INTEGERS = 256
# The memory that the float64 runs take, in bytes for each element.
BYTES_PER_INPUT, BYTES_PER_INTERMEDIATE, BYTES_PER_OUTPUT = 24, 48, 120

# The eps that each declared precision allows inside. TF32's is doubled, since it is cut and not rounded.
DECLARED_EPS = {"tf32": 2**-9, "fp16": 2**-10, "bf16": 2**-7}
# A declared approximation may be off by this share of the row's RMS. That of GELU by a sigmoid just is.
APPROXIMATION = 2**-7
# Floats of a dtype are data if they are over this share of the elements that an output depends on.
DATA_SHARE = 1 / 8
# Hopper's fp8 tensor cores cut sums to 14 bits. They are off by this share of a sum, times the root of its length.
FP8_PRODUCT_ERROR = 0.75 * 2**-13
# cuDNN may convolve by Winograd's transform or by an FFT, which keep about 18 bits in fp32, and fewer at the corners.
CONVOLUTION_ERROR = 2**-16
# Each TF32 product in a chain adds a bias in the same direction. Past this many, they are mostly side by side.
MOST_CHAINED_MATMULS = 4

# A running sum loses about the root of its length in roundings. Fast exp and log need the least slack by themselves.
SLACK_PER_ROOT_OF_SUM, LEAST_SLACK, MOST_SLACK = 0.6, 32.0, 400.0
# A slack under this is not worth setting apart, and it is measured on values this far above their noise.
NOTABLE_SLACK, CLEAR_OF_NOISE = 1.5, 100

# A truth is refused if the reference is further from it than this share of its size plus so many spreads.
UNEXPLAINED_SHARE, UNEXPLAINED_SPREADS = 0.25, 8
# A spread this many times above what the reference's own error suggests does not come from rounding.
ARTEFACT = 1e3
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
# Attention's backward pass subtracts nearly equal terms in peaked rows, and two runs do not show in which.
# So in the gradient of a matrix product each element has at least the whole's spread, with this share and cap.
CANCELLING_SHARE, CANCELLING_CAP = 1 / 2, 16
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

# Logic. Constants in fp32 explain at least this many of fp32's eps of an element.
LEAST_CONSTANT_ERROR = 1 / 4
# Where terms cancel, float64's own rounding leaves these shares of the row's RMS and of the median element.
FLOAT64_OF_ROW, FLOAT64_OF_MEDIAN = 1e-14, 1e-12
# If all but this share of the elements are within so many spreads, their error comes from an inexact constant.
INEXACT_EXCEPTIONS, INEXACT_CONSTANT = 1 / 4, 2.0
# Where terms cancel that error does not, so every element is then allowed this many times the median's.
CONSTANT_ERROR_FACTOR = 8.0
# A table in fp32, such as of sines, has been through about so many roundings, and a few runs show what they do.
FP32_TABLE_ROUNDINGS, TABLE_JITTER_RUNS = 64, 2
# The float64 run is not believed if the real result is further from it than from the truth: by this factor, and by
# so many expected roundings. No one element counts for more than the cap.
INCONSISTENT_FACTOR, INCONSISTENT_ROUNDINGS, INCONSISTENT_CAP = 2.0, 2.0, 1e6

# Choices. One is open if its score is within so many spreads of turning it, as a few runs measure them.
MARGIN_SPREADS, MARGIN_RUNS = 5.0, 4
# In the float64 run, constants in fp32 may have moved a score by so many of its roundings.
LOGIC_ROUNDINGS = 2.0
# Integers differ in logic if the real ones are wrong too, in over this share of those that are wrong in float64.
REALLY_OFF_SHARE = 0.1
# Equal scores are told apart by this share of their size, which is far under any rounding but float64's.
TIE_BREAK = 1e-13
# Alternatives are run in pairs. A pair turns a given choice more often than not, so after so many that explain
# nothing further, the rest is a fault. A spread needs a few pairs.
FEWEST_PAIRS, PATIENCE, MOST_PAIRS = 3, 8, 32
# If this share of the elements is wrong and no choice moves them, the search ends early.
HOPELESS_SHARE = 0.25
# The alternatives turn more choices than rounding really does, so this share of their spread is expected.
SHARE_OF_FLIPS = 0.5
# A discrete element that takes a third value in this share of the runs has more than they can show.
UNSEEN_SHARE = 0.5
# 16-bit intermediates explain a candidate's choices if they leave at most this share of what was unexplained.
LEFT_BY_16_BITS = 0.5
# They turn about a tenth of the choices that they leave open, and seldom under this share.
TURNED_BY_16_BITS = 0.005

# Rounding. The RMS error of rounding to nearest, in eps of the value.
NEAREST_RMS = 0.21
# A result is looked into from these errors on, in expected roundings. They lie a little inside the noise rule's limits.
STRAINED_ELEMENT, STRAINED_RMS = 6.0, 1.0
# Errors are in units of what no kernel need beat: the output's rounding, the reference's error, and 16-bit operands.
# Up to the first, a kernel's own roundings are all honest. Past the second they are needless, whatever the noise.
HONEST_LOSS, NEEDLESS_LOSS = 3.0, 8.0
# An RMS over fewer elements than this is much a matter of chance, and the second limit grows in step.
FEWEST_FOR_LOSS = 32
# One run with the roundings put back is one sample of the error, so this many times it is expected.
OWN_ROUNDING_FACTOR = 1.5
# Honest rounding still leaves an RMS error of at most this share, or so many times the reference's.
MOST_HONEST_ERROR, MOST_OF_REFERENCES = 1 / 16, 2.0
# Lines explain an error if they give at least this share of its RMS.
EXPLAINING_SHARE = 1 / 3
# A value has left its range, as an infinite divisor does, if results of zero make up this share of the RMS error.
VANISHED_SHARE = 0.9
# The search for the line compiles a kernel at each step, and changes no verdict.
LINE_SEARCH_SECONDS = 20.0
