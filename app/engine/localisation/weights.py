"""How much each kind of evidence counts against a line. Only their ratios matter."""

# What was seen directly.
SEEN = 2.0  # a guard's line, an overwritten input, the origin of a NaN
STRAY = 1.5  # an access outside its tensor that a wrong element depends on, or a store that races
HARMLESS_STRAY = 0.5  # one that none was seen to depend on
UNWRITTEN = 1.5
UNSET = 1.2  # times UNWRITTEN, for an allocation where zeros are needed
NEGATIVE_INDEX = 1.2  # PyTorch counts it from the end, where it mostly marks padding.
# Which inputs an element depends on.
MISREAD = 1.2  # times the share of the elements that differ, since a few do wherever a wrong factor is zero
CONSEQUENCE = 0.25  # for elements of the same tiles, among which a wrong value may choose, as in a ReLU
ONE_SIDED = 0.8  # only too many, or only too few
OVER_INPUTS = 0.5  # the power of their number by which several misread inputs share the blame
DERIVATIVE = 0.7  # The same elements are read, but count differently.
UNUSED = 0.5  # a name that is set and never read
OMITTED = 0.7  # an argument that is left at its default
# Which values the reference has too.
FIRST_MISMATCH = 0.8
EACH_LATER_MISMATCH = 0.7  # for each statement that a mismatch has already passed through
LAST_RIGHT = 0.3
LOST_LANES = 0.9  # for a condition before a reduction of right values
MULTIPLE = 0.25  # A multiple of a right value is mostly on purpose, as in an online softmax.
WITH_WRONG_READS = 0.35  # Values mean less once the wrong inputs have been read.
# Only that the element depends on it.
BEHIND = 0.06
RAN = 0.01

ALTERNATIVE = 0.6  # the second place to look, for one piece of evidence
LONG_SHOT = 0.3  # and the third
EACH_DEFINITION = 0.88  # between an expression and a unit that it is made from
SHARED_WITH_RIGHT = 0.3  # for a unit that right accesses or right outputs are made from too
FURTHER_ON_LINE = 0.3  # of the second unit of a line
BY_OPERATORS = (0.35, 0.55, 0.75, 0.85, 0.92, 1.0)  # by halves: a sum or an access is half as easy to get wrong

NEGLIGIBLE = 1e-11  # of the largest adjoint, below which terms have merely cancelled
SIGNIFICANT = 1e-7  # of the largest adjoint, above which an element is surely depended on
MATCH = 2e-7  # relative, between two values that are the same but for constants in fp32
SAME_DERIVATIVE = 1e-5  # of the largest
