"""How far a run has come."""

from msgspec import Struct

from kernelscope.schema.errors import Location
from kernelscope.schema.findings import Diagnosis


class Progress(Struct, frozen=True, tag=True):
    text: str
    fraction: float = 0.0
    implementation: str | None = None  # whose code is running
    launch: Location | None = None  # the last kernel that it launched
    timed: bool = True  # whether this counts against the time limit
    diagnosis: Diagnosis | None = None  # so far, in case the next experiment ends the engine
    limit: float = 0.0  # seconds that this may take, where that is more than the time limit
