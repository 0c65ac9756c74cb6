"""The constants for a kernel that quantises, each with its reason."""

# A scheme is the kernel's if this share of its error is in the kernel's, by so many standard errors.
LEAST_SHARE, LEAST_SIGNIFICANCE = 0.35, 5.0
# The search is for at most so many operands, of which so many may be inputs, and ends once this share is left.
MOST_SITES, MOST_INPUTS, SETTLED_SHARE = 3, 4, 0.02
# An input with fewer elements is a scale or a bias.
FEWEST_QUANTISED = 64
# The rounding of a scale turns a few codes. So many runs measure that, and this many times their largest is allowed.
FLIP_RUNS, FLIP_FACTOR = 4, 1.5
# The RMS error may be this many times the expected rounding, as under the noise rule.
ROUNDING_FACTOR = 1.2
# One turned code moves an element by several times the format's RMS error, so that much is its expected error.
ELEMENT_SHARE = 0.7
# A scheme that is not reproduced may lose this many times what a usual one does, and past so many times the coarsest
# it is wrong.
OF_USUAL, OF_COARSEST = 1.2, 1.25
# A near scheme loses no more than this many times the one that was matched. A fault adds its error to the format's.
OF_NEAR_SCHEME, ADDED_SHARE = 1.1, 0.25
# Rounding to nearest does not scale a result. Clipping may, by this share of the error, and chance by a few deviations.
GAIN_SHARE, GAIN_DEVIATIONS = 0.35, 5.0
# A mistake explains a result if it leaves at most this share of the error.
EXPLAINED_SHARE = 0.4
