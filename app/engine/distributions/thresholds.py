"""The constants of the tests of a distribution, each with its reason."""

# All tests of one candidate together fail a right one at most this often.
FALSE_ALARM_RATE = 5e-4

# A bank of the reference's results gives each element's distribution. Small outputs can afford a larger one.
FEWEST_IN_BANK, MOST_IN_BANK, BANK_ELEMENTS = 64, 1024, 2**19
# With so many calls of each, a statistic that parts them entirely is significant, also over pairs of calls.
FEWEST_CALLS, FEWEST_REFERENCE_CALLS, MOST_CALLS = 16, 96, 1024
# Samples are random elements times calls. The candidate is called until there are enough, or for so many seconds.
WANTED_SAMPLES, WANTED_SECONDS = 2**17, 3.0
# Under this many a pass would say little, so they are worth more time, and without them the verdict is unsure.
FEWEST_SAMPLES, MOST_SECONDS = 1000, 20.0
# The statistics take this many elements of an output: half from its start, and half from its end.
WINDOW = 2**16

# A candidate makes the reference's own draws if it sides with the reference's result against others this often,
# in at least so many elements, over so many other results.
SAME_DRAWS_SHARE, SAME_DRAWS_ELEMENTS, SAME_DRAWS_CALLS = 0.9, 24, 4

# A value is one of an element's two if it is within this share of their distance, and within rounding.
SHARE_OF_GAP = 0.4
# Kernels compare 8 or 16 random bits with the rate, so a rate may be off by twice this, and other shares likewise.
LEAST_SHIFT = 0.0025
# A scale that was rounded to the output's dtype is off by less than this many of its eps, or by this much in fp32.
SCALE_ROUNDINGS, LEAST_SCALE_ERROR = 0.75, 1e-5
# A peak of correlation counts from this many standard errors above the reference's.
LEAST_PEAK = 1.0
# Other measures of dependence count from this share of their deviation among the reference's calls.
LEAST_DEPENDENCE = 0.3
# A value is among an element's rarest if the bank has it at most this many times as often as the very rarest.
RAREST_WITHIN = 1.5
# The rate is also tested in so many parts of the window, and in tails of these lengths.
PARTS, TAILS = 8, (32, 256)
# With the same seed, at most this share of the elements may change, as the order of atomic sums changes some.
UNREPEATABLE_SHARE = 0.01

# The backward pass is held to a finite difference, with a step of this share of each input, in 16 bits and in more.
STEP_IN_16_BITS, STEP = 2**-4, 2**-7
# It may be off by this share, plus so many times the reference's, plus so many deviations of rounding.
DERIVATIVE_SHARE, DERIVATIVE_OF_REFERENCE, DERIVATIVE_ROUNDINGS = 0.02, 4, 4
