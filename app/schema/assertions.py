"""An assertion in someone's test or script, and what Kernelscope makes of it."""

from typing import Literal

from msgspec import Struct

from kernelscope.schema.errors import Location
from kernelscope.schema.rules import Tolerance

DEFAULT_FOLDER = "kernelscope-runs"
# What an assertion's two operands show:
#   rounding   they differ by no more than rounding explains
#   precision  the logic is the same, but the candidate loses more precision than it need
#   logic      they still differ in float64
#   fault      a guard has failed, or the candidate is wrong and there is no telling why
#   other      it failed for something other than the values, such as a dtype or a device
#   unknown    there is no truth by which to tell
Conclusion = Literal["rounding", "precision", "logic", "fault", "other", "unknown"]
TITLES: dict[Conclusion, str] = {
    "rounding": "only rounding",
    "precision": "loses precision",
    "logic": "wrong logic",
    "fault": "wrong result",
    "other": "not the values",
    "unknown": "cannot tell",
}


class Origin(Struct, frozen=True):
    """What it takes to run a test again."""

    folder: str  # pytest's root, or where a script was started
    arguments: tuple[str, ...] | None = None  # a script's. None stands for pytest
    interpreted: bool = False  # TRITON_INTERPRET was set
    saved_in: str = ""  # the folder of assertions, where it was written


class Assertion(Struct, frozen=True):
    test: str  # pytest's node id, or a script's path
    location: Location
    passed: bool = False  # It was audited.
    tolerance: Tolerance | None = None  # its own, if that is known
    within_tolerance: bool = False  # The values meet it.
    suggested: Tolerance | None = None  # one that they would meet, with a margin
    relative_rms: float | None = None  # of the difference, for helpers that judge by it
    accepts_zeros: bool = False
    notes: tuple[str, ...] = ()
