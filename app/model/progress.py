"""How far a run has come."""

from msgspec import Struct

from kernelscope.model.faults import Location
from kernelscope.model.findings import Diagnosis


class Progress(Struct, frozen=True, tag=True):
    text: str
    fraction: float = 0.0
    side: str | None = None  # whose code is running
    launch: Location | None = None  # the last kernel that it launched
    timed: bool = True  # whether this counts against the time limit
    diagnosis: Diagnosis | None = None  # so far, in case the next experiment ends the engine
