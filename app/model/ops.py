"""An op as the window and the command line see it: a description with no code in it."""

from importlib.resources import files
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from kernelscope.model.machine import CPU, Need
from kernelscope.model.sizes import Require, Size, Value

if TYPE_CHECKING:
    from kernelscope.model.case import Case

SMALL_PRESET = "small"
OPENING_EXAMPLE = "lost_tail"


class PresetInfo(Struct, frozen=True):
    about: str
    sizes: dict[str, Value]
    dtype: str
    seed: int


class OpInfo(Struct, frozen=True):
    target: str  # what to ask the engine for: a built-in name, or the path of a file
    name: str
    family: str
    summary: str
    formula: str
    dtypes: tuple[str, ...]
    sizes: dict[str, Size]
    requires: tuple[Require, ...]
    presets: dict[str, PresetInfo]
    candidates: dict[str, tuple[Need, ...]]
    gallery: bool  # faulty on purpose
    spare: tuple[str, ...] = ()  # candidates that run only when asked for
    references: tuple[str, ...] = ()  # what else in its files can play the reference
    reference: str | None = None  # what does
    every_preset: bool = False  # the presets are the cases of one test, and all run unless one is chosen
    files: tuple[str, ...] = ()  # those that were read for it
    problem: str | None = None  # why it cannot run as it is
    precision: str | None = None
    no_candidate: str = "Choose at least one candidate."
    constants: bool = False  # its sizes are its files' constants, of which some may be no sizes at all

    def default_preset(self, device: str) -> str:
        return SMALL_PRESET if device == CPU and SMALL_PRESET in self.presets else next(iter(self.presets))


def handed_over(case: "Case", name: str, candidates: tuple[str, ...]) -> OpInfo:
    """The op of a run that was made in another process, where its code has stayed."""
    preset = PresetInfo("", {}, str(case.dtype), case.seed or 0)
    problem = "A script made this run, so only that script can run it again."
    presets = {str(case.preset): preset}
    return OpInfo(
        case.target,
        name,
        "From a script",
        "",
        "",
        (preset.dtype,),
        {},
        (),
        presets,
        dict.fromkeys(candidates, ()),
        False,
        problem=problem,
    )


class Catalog(Struct, frozen=True, tag=True):
    ops: tuple[OpInfo, ...]


def cached_catalog() -> Catalog:
    """The built-in ops as `make catalog` last wrote them, for use until the engine has answered."""
    return msgspec.json.decode(files("kernelscope.resources").joinpath("catalog.json").read_bytes(), type=Catalog)
