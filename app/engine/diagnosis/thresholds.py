"""The constants of the diagnosis, each with its reason. docs/findings.md gives the method.

A "rounding" is the unit of `MismatchSample.rounding`: about the most that rounding does to one element.
"""

from kernelscope.engine.float64 import thresholds as noise_thresholds

# Shared by several modules.

# An error is gone once it is so many times smaller, and under this relative RMS. What is left may be a lesser fault.
GONE_BY, GONE_BELOW = 50, 0.01
# From this relative RMS error on, a value is lost altogether, as by an overflow, and not just rounded.
LOST = 0.5
# No low-precision dtype leaves a larger relative RMS error than this, unless a sum stalls.
COARSEST_ROUNDING = 0.08
# A guess must reproduce this share of the wrong elements. Less will do where it reads past an edge, which is unknown.
EXACTLY, MOSTLY = 0.95, 0.7
# A guess may miss an element by so many roundings, or by this share of its error, since a lesser fault may remain.
MATCH_ROUNDINGS, MATCH_SHARE = 4, 0.02
# Any pattern fits fewer wrong elements than this by chance.
FEWEST_MISMATCHES = 4
# So many elements from anywhere in the wrong region are enough to estimate the size of its error.
REGION_SAMPLE = 2048
# A smaller constexpr or range is more likely a flag or a count than the size of a tile.
SMALLEST_TILE = 4
# A larger constant is a mask's stand-in for infinity, here as in the noise model.
MASK_FILL = noise_thresholds.MASK_FILL

# mismatches.py

# The sample has about this many mismatches, so that a pattern costs the same to test at any size.
SAMPLE_SIZE = 4096
# Wrong positions are marked only along axes up to this length, which bounds the memory.
LONGEST_PROFILE = 2**20
# An element of the sample is wrong if it is off by more roundings than this, which chance does not explain.
WRONG_ROUNDINGS = 6
# A guess spoils a right element only if it misses by more roundings than this, since both of them are rounded.
SPOILED_ROUNDINGS = 10
# Rounding excuses no more than this share of an error, or the right value itself would match a small one.
MOST_EXCUSED_SHARE = 0.3
# A guess that scales the values scales their rounding too, but a wild guess must not excuse everything.
LARGEST_GAIN = 1e6
# Without a noise model, the tolerance is taken to allow this many roundings.
ROUNDINGS_PER_TOLERANCE = 4
# The result looks like an overflow if more than this share of its wrong elements is NaN, infinite or zero.
OVERFLOWED_SHARE = 0.5

# regions.py

# Mismatches that fill less of their region than these shares are "scattered", and "in places".
SCATTERED_SHARE, IN_PLACES_SHARE = 0.02, 0.5
# Fewer positions than this may be evenly spaced by chance.
FEWEST_EVENLY_SPACED = 4
# A reader takes in no more runs of positions, or single mismatches, than this.
MOST_LISTED_RUNS = 3
# Runs are no accident if they average so many mismatches a position, and fill less than this share of their span.
RUN_MISMATCHES, RUN_FILL = 3, 0.75
# Mismatches that span this share of an axis miss its ends by chance. Scattered ones miss them by more.
WHOLE_AXIS, WHOLE_AXIS_IF_SCATTERED = 0.95, 0.8
# A shorter span at the end of an axis is clearer with both of its ends given.
SHORTEST_OPEN_SPAN = 3

# geometry.py

# The first wrong position may miss the one where offsets pass 2^31 by this share of the axis, as tiles straddle it.
INT32_MARGIN = 0.001
# More than this share of a partial tile must be wrong, or a few stray mismatches would pass for a tail.
TAIL_WRONG_SHARE = 0.5
# The first position of a partial tile must be wrong too, unless the tile is so long that the sample may miss it.
LONG_TAIL = 64
# A diagonal is at least this many times as long as it is wide.
DIAGONAL_ASPECT = 4
# A triangle covers more than so many rows, and more than one row in so many, or it may be a chance corner.
TRIANGLE_ROWS, TRIANGLE_ONE_ROW_IN = 4, 3

# evidence.py

# Rounding errs everywhere, so its mismatches span more than this share of the output.
ROUNDING_SPAN = 0.5
# The error lies in a few outliers, unlike rounding, if its median is under this share of its maximum while less than
# this share of the elements mismatch.
OUTLIER_MEDIAN, OUTLIER_SHARE = 0.002, 0.2
# bf16 keeps 8 bits, and fp16 and TF32 keep 11. A result with fewer right bits than these is like each of them.
LIKE_BF16_BITS, LIKE_FP16_BITS = 9.8, 14
# TF32 does not explain a result with no more right bits than this.
FEWEST_TF32_BITS = 8
# Random errors differ from their neighbours by twice their variance, in the mean square. Those of another formula
# differ by less than this share of it, which takes more than so many elements to tell.
SMOOTH_SHARE, SMOOTH_ELEMENTS = 0.3, 32

# patterns.py

# Equal errors may be a multiple of 2^n by chance, so they confirm a wraparound only if there are more than this.
WRAPPED_ERRORS = 8
# Factors that differ a little from row to row look like one. So one factor is confirmed only if the median error is
# at least so many roundings, and the factor misses by no more than this share of it.
EXACT_FACTOR_ROUNDINGS, EXACT_FACTOR_SHARE = 150, 0.004
# Any two constants are in some ratio and at some distance, so a factor or an offset needs this many distinct values.
FEWEST_DISTINCT_VALUES = 3
# A factor is shown with this many digits, and under this size with its inverse, which is then the rounder number.
FACTOR_DIGITS, INVERSE_SHOWN_BELOW = 4, 0.7
# The search for a shift compares so many wrong values at each distance up to this one, which bounds its cost.
SHIFT_VOTERS, LONGEST_SHIFT = 24, 2048
# So many distances are then tested in full, if one in so many of those values is found there.
SHIFTS_TESTED, SHIFT_ONE_VOTE_IN = 3, 4
# More than one wrong element in so many must come from inside the tensor, since nothing is known of the rest.
SHIFT_ONE_INSIDE_IN = 3
# These are all the orders of five axes. More would take too long.
MOST_PERMUTATIONS = 120
# A constant input fits any constant error, so it counts only if its factor is this close to ±1.
UNIT_FACTOR_MARGIN = 0.02
# A factor or a term for each row is sought over so many sets of axes, which are all those of five axes.
MOST_AXIS_SETS = 30
# It is read from the largest of so many other elements of the row, where rounding counts least.
ROW_PARTNERS = 12
# It comes from one rounded element, so it need reproduce only this share of the wrong ones.
PER_ROW_SHARE = 0.9
# Outputs are sorted only between these sizes: fewer values agree by chance, and more take too long.
FEWEST_SORTED, MOST_SORTED = 16, 2**22
# Values in the wrong places leave a relative RMS error above this.
SHUFFLED_ERROR = 0.01
# Two unrelated draws are close too, once sorted. The same values agree to so many roundings, and to this share of
# the error.
SORTED_ROUNDINGS, SORTED_SHARE = 2, 0.01

# ablations.py

# A size is cut by a multiple of this, which the usual tiles divide, so that its partial tile stays the same.
TILE_MULTIPLE = 1024
# An input with a larger peak than the first is scaled to at most the second, where no exp or square overflows.
LARGE_INPUT, SCALED_PEAK = 4, 2

# alignment.py

# Each set of sizes costs a whole run, and often a compilation.
MOST_ALIGNMENT_TRIES = 8
# Aligning may make a case this many times larger, or larger still while no tensor passes so many elements.
MOST_GROWTH, CHEAP_ELEMENTS = 12, 2**16
# A size up to this that no tile fits is likely a stride or a count of groups, which changes what the op means.
SMALL_SIZE = 8
# So many sizes are tried for one role, the likeliest first, so that they do not use up all the tries.
LIKELIEST_SIZES = 2
# A multiple of the first is a multiple of most tiles. The second is assumed where no launch shows a tile.
LARGE_TILE, ASSUMED_TILE = 128, 32

# fault_injection.py

# Faults are injected simplest first, so a later one must reproduce this much more of the sample to be preferred.
BETTER_BY = 0.02
# A fault that reproduces more than this share cannot be bettered, so the search ends.
BEST_POSSIBLE = 0.98
# A match says nothing of the fault if the same values, put in other places, reproduce more than this share too.
CONTROL_SHARE = 0.3
# This many leading elements are enough to tell a mask from data.
MASK_SAMPLE = 2**16
# A wrong stride is tried up to this many times the row's length, which bounds the memory that it reads.
LONGEST_STRIDE = 4
# The fit of a factor takes at most so many steps of two calls each, and none changes its logarithm by more than this.
FIT_STEPS, FIT_LONGEST_STEP = 10, 1
# The slope is measured over this change of the logarithm, which is enough to survive rounding to 16 bits.
FIT_DIFFERENCE = 1 / 32
# The fit has stalled if a step leaves more than the first share of the error. It must end under the second.
FIT_STALLED, FIT_RESIDUAL = 0.97, 0.3
# A smaller factor cannot be told from zero, which an input that is misread or left out fits too.
SMALLEST_FACTOR = 1 / 512

# dependence.py

# The other data is rolled by each of these, since a single shift may bring other zeros to the same place.
DATA_SHIFTS = (1, 7)
# The reference clearly depends on an input if changing it moves the result by more roundings than this.
DEPENDENCE_ROUNDINGS = 20
# A kernel may move by this many roundings with no real dependence, as under a maximum that a tile shares.
CANDIDATE_ROUNDINGS = 2
# Unless its logic is known to differ, it must also move by this share of the output's RMS.
LEAST_LEAK = 0.02
# Inputs are perturbed by these multiples of their spread, both ways, since a maximum or a ReLU may hide one.
PERTURBATIONS = (4, -4)
# Larger and smaller ones show a dependence that saturation hid, as in a peaked softmax.
SATURATION_PERTURBATIONS = (-12, 12, -1, 1)
# Nearby inputs differ by bf16's eps, so that they round anew. Rounding's error then changes by more than this share.
NEARBY, NEW_ERROR_SHARE = 2**-7, 0.45
# Where less than this share mismatches, a sample of the region would miss them, so they are added to it.
RARE_MISMATCHES = 0.01

# precision_emulation.py

# Different roundings have nothing in common, so an emulation that leaves under this share of the error is the cause.
EMULATION_RESIDUAL = 0.4
# One that leaves under this share reproduces the result, and ends the search.
EXACT_EMULATION_RESIDUAL = 0.05
# A low-precision accumulator is emulated over at most this many partial sums, since each is a call of its own.
MOST_PARTIAL_SUMS = 2048

# conventions.py

# Codes are cut if this many are one step off in one direction, and their share is so near to a half.
FEWEST_CUT, CUT_WITHIN = 32, 0.15

# generated_kernels.py

# So many bytes of the reference's intermediate results are kept, for a compiler's kernels to be held to.
MOST_INTERMEDIATE_BYTES = 2**31
