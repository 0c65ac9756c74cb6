"""Why a kernel is wrong: findings, and the experiments behind them."""

import hashlib
import re
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from kernelscope.schema.errors import Location
from kernelscope.schema.queries import Region

OUT_OF_TIME = "The time for experiments ran out."
OTHER = "other"  # the cause of what fits no other
# Where a finding comes from:
#   contract    an output is missing, or has the wrong shape or dtype
#   guard       a guard saw a stray access, unwritten memory, a lost update or a changed input
#   repetition  the result differed between two calls
#   launch      a launch used TF32, which matters only if the result is wrong
#   float64     the float64 run reproduced the error once a line's rounding was put back
#   diagnosis   a pattern in the wrong values, or an experiment
Source = Literal["contract", "guard", "repetition", "launch", "float64", "diagnosis"]


class Finding(Struct, frozen=True):
    cause: str
    summary: str
    confirmed: bool = False  # a guard saw it, or an experiment reproduced the result or made the error vanish
    hint: str = ""
    output: str | None = None
    region: Region | None = None  # the bounding box of the wrong elements
    where: str = ""  # the region in the output's axis names
    location: Location | None = None
    source: Source = "diagnosis"

    @property
    def is_violation(self) -> bool:
        """Says whether the finding fails a candidate under any tolerance."""
        return self.source in ("contract", "guard")

    def with_axis_names(self, axes: tuple[str, ...]) -> "Finding":
        """Names the axes in a summary that comes from an experiment's own run, in which they have only numbers."""
        summary = self.summary
        for position, name in enumerate(axes):
            if self.source == "diagnosis" and name != f"axis {position}":
                # "Along axis 1" and "its axis 1" may be an input's.
                summary = name.join(re.split(rf"(?<!its )(?<!along )\baxis {position}\b(?: at\b)?", summary))
        return self if summary == self.summary else replace(self, summary=summary)


class Experiment(Struct, frozen=True):
    """An experiment that was tried, and its outcome in words."""

    name: str
    outcome: str


class Suspect(Struct, frozen=True):
    """A line that the wrong result may come from."""

    location: Location
    reason: str


class Hunk(Struct, frozen=True):
    """Other lines for some of a file's. None has its line ending."""

    line: int  # the first of the old ones
    old: tuple[str, ...]
    new: tuple[str, ...]


class Fix(Struct, frozen=True):
    """An edit with which the candidate passes."""

    file: str
    digest: str  # of the text to which the hunks apply
    hunks: tuple[Hunk, ...]
    diff: str  # the same, as a unified diff
    proven: tuple[str, ...]  # what it has passed, in words


def digest_of(text: str) -> str:
    """Identifies a file's text as Python reads it, whatever its encoding and its line endings."""
    return hashlib.sha256(text.removesuffix("\n").encode()).hexdigest()


class Localisation(Struct, frozen=True):
    """What looking inside a candidate's kernels has shown."""

    suspects: tuple[Suspect, ...] = ()  # ranked
    note: str = ""  # why there are none, or on which smaller case they were found
    fix: Fix | None = None
    tried: int = 0  # edits
    more_to_try: bool = False  # The time ran out before the edits did.
    sources: dict[str, str] = {}  # the text of the suspects' files, where the run has not kept it


class Diagnosis(Struct, frozen=True, tag=True):
    """All that is known of why one candidate fails the op's own rule."""

    findings: tuple[Finding, ...]  # ranked
    experiments: tuple[Experiment, ...] = ()
    unfinished: str | None = None  # why not every experiment was tried
    running: str | None = None  # the experiment in hand
    preliminary: bool = False  # experiments have yet to be run
    localisation: Localisation = Localisation()
