"""The constants of the verdict, each with its reason. Those of third-party rules are in third_party.py."""

# The noise rule's limits, in units of the expected rounding times its slack.
# The largest of 2^30 normal errors is about 6 deviations out, and the expected rounding is itself an estimate.
ELEMENT_LIMIT = 8.0
# Over a whole output the estimate is good, so little is added. Few elements may all be unlucky, by so many deviations.
RMS_LIMIT, RMS_DEVIATIONS = 1.2, 2
# Rounding to nearest has no bias, so half a unit in one direction is not rounding.
BIAS_LIMIT = 0.5
# A slack above this means that the result is in high precision, where a bias alone can decide.
HIGH_PRECISION_SLACK = 2
# In 16 bits a constant that was rounded biases a right kernel too, so there a bias above this is only a doubt.
DOUBTFUL_BIAS = 0.35
# A bias within this share of the reference's own is the reference's rounding, and says nothing of the candidate.
SHARED_BIAS = 0.1
# A row may share one rounding, as of its norm, so a bias needs so many rows, and so many standard errors.
BIAS_FEWEST_ROWS, BIAS_STANDARD_ERRORS = 4, 5
# A result was cut toward zero if so many elements should have been rounded up, and under this share of that is not cut.
TRUNCATION_FEWEST, TRUNCATION_EXCEPTIONS = 32, 0.05
# Values under this many units vanish in the noise, as a mask's zeros do, and would only dilute the statistics.
SMALLEST_COUNTED = 1
# When only the whole is wrong, the limit drops just under the RMS error, so that the heatmap marks something.
JUST_UNDER_RMS = 0.99

# The truth is in float64, so no result can be shown to have more right bits than its mantissa.
MOST_BITS = 53.0
# Indices are only in another order if over this share of the wrong rows hold the right ones.
REORDERED_SHARE = 0.5
# The candidate's lead over the reference in bits, from which that is worth a remark.
NOTABLY_MORE_BITS = 0.5

# Growth is fitted from this many steps on, to at least so many of so many points.
GROWTH_FEWEST_STEPS, GROWTH_FEWEST_POINTS, GROWTH_POINTS = 8, 4, 64
# The first steps are mostly chance, so the fit leaves out this share of them.
GROWTH_SKIPPED = 1 / 12
# No growth that has a name multiplies the error by this much from one step to the next.
JUMP = 20
# Up to this many steps that are wrong by themselves are listed, and a longer run of them is called "every step".
FEW_BAD_STEPS = 4
# A report names at most this many of them, so that it stays small for any count of steps.
MOST_BAD_STEPS = 16
# The largest exponent of each kind of growth, about halfway to that of the next.
FLAT, SQUARE_ROOT, LINEAR = 0.25, 0.75, 1.4
