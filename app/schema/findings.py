"""Why a kernel is wrong: findings, and the experiments behind them."""

from typing import Literal

from msgspec import Struct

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


class Experiment(Struct, frozen=True):
    """An experiment that was tried, and its outcome in words."""

    name: str
    outcome: str


class Diagnosis(Struct, frozen=True, tag=True):
    """All that is known of why one candidate fails the op's own rule."""

    findings: tuple[Finding, ...]  # ranked
    experiments: tuple[Experiment, ...] = ()
    unfinished: str | None = None  # why not every experiment was tried
    running: str | None = None  # the experiment in hand
    preliminary: bool = False  # experiments have yet to be run
