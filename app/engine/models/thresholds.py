"""The constants of a model's check, each with its reason. docs/models.md gives the method."""

# A call gets the whole check if it is this many times as far off as any like it that has passed one.
REAL_MARGIN, LOGIC_MARGIN = 2.0, 4.0
# The whole check allows each element at least this share of itself in float64, so a call within it needs none.
LEAST_LOGIC_ERROR = 2e-7
# An element's error is taken against its own size, plus this share of the tensor's RMS.
REAL_FLOOR, LOGIC_FLOOR = 1.0, 1e-2
# From here on a value is a mask's, and says nothing of a tensor's size.
MASK_VALUE = 1e30
# A state that only a first call sets up, or that a run clears at its end, shows within so many calls.
CALLS_WATCHED_FOR_STATE = 3

# Two modules do different shares of the work, if the reference's in the candidate's place makes the output this much
# worse, and further off than so many roundings.
WORSE_BY, WORSE_THAN_ROUNDINGS = 4.0, 16.0
# The wrong modules are confirmed if no more than this share of the error is left without them.
CONFIRMED_BELOW = 1 / 4
# The carried error is set against that of a run with random errors of each module's own size. A usual step may be so
# many times as far off before there is doubt, and before the model fails. One step alone only raises doubt.
DOUBTFUL_CARRIED, WRONG_CARRIED = 10.0, 100.0
# A run that is this many roundings from the last does not start afresh, since atomic sums move it by less.
UNREPEATABLE = 1000.0
# A carried error within so many roundings needs no such run.
HARMLESS_ROUNDINGS = 4.0

# An optimizer is judged on so many parameters at once: at its first step on all in turn, and later on one such group.
PARAMETERS_AT_ONCE, ELEMENTS_AT_ONCE = 32, 2**22

# Logits that are kept of one step, in elements, and of one run, in bytes.
LOGITS_OF_A_STEP, LOGITS_ON_DISK = 2**24, 2**30
# Two logits are nearly tied if they are within so many eps of the largest, or this share of it.
NEAR_TIE_ROUNDINGS, LEAST_NEAR_TIE = 2.0, 1e-5
