"""The variables of one program of a kernel, line by line and iteration by iteration."""

from msgspec import Struct

from kernelscope.schema.arrays import Array
from kernelscope.schema.errors import Location


class Variable(Struct, frozen=True):
    """What one line gave one name, in one step."""

    file: str
    line: int
    name: str
    step: int
    dtype: str  # as the source has it; a pointer's begins with *
    shape: tuple[int, ...]
    summary: str
    # These are left out once a program's tiles have taken too much room. A pointer holds offsets, in elements.
    real: Array | None = None  # with each value rounded to its dtype
    exact: Array | None = None  # in float64, unless that run took another path


class RoundingShare(Struct, frozen=True):
    location: Location
    share: float  # of the squared error


class ProgramValues(Struct, frozen=True, tag=True):
    index: tuple[int, ...]  # of the element, which in a smaller case is the one with the like place in its tile
    sizes: str  # those that were made smaller
    launches: tuple[str, ...]  # the kernels behind the element, in the order of their launches
    launch: int  # the one that is shown
    program: tuple[int, ...]
    is_behind: bool  # False if no program writes the element, and this one is only the nearest
    steps: tuple[str, ...]  # what the loops have counted to; the first step is before any
    variables: tuple[Variable, ...]  # in the order in which they were set
    shares: tuple[RoundingShare, ...]
    sources: dict[str, str]

    def at(self, file: str, step: int) -> dict[int, list[Variable]]:
        """Returns by line what was last set there by this step or, if nothing was yet, what is set there first."""
        found: dict[int, dict[str, Variable]] = {}
        for each in self.variables:
            if each.file == file and (each.step <= step or each.name not in found.get(each.line, ())):
                found.setdefault(each.line, {})[each.name] = each
        return {line: list(names.values()) for line, names in found.items()}
