"""An op as the window and the command line see it: a description with no code in it."""

import os
from collections.abc import Mapping
from importlib.resources import files

import msgspec
from msgspec import Struct

from kernelscope.schema.machine import CPU, Need
from kernelscope.schema.report import RunInfo
from kernelscope.schema.sizes import Require, Size, Value, read_sizes

SMALL_PRESET = "small"
FIXED = "fixed"  # the spare candidate of a faulty kernel in the gallery
FIXED_ALIAS = "mended"  # another name for it, which programs may use but which is not offered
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
    reference: str | None = None  # the one that plays it now
    every_preset: bool = False  # the presets are the cases of one test, and all run unless one is chosen
    files: tuple[str, ...] = ()  # those that were read for it
    problem: str | None = None  # why it cannot run as it is
    precision: str | None = None
    no_candidate: str = "Choose at least one candidate."
    constants: bool = False  # its sizes are its files' constants, of which some may be no sizes at all

    @property
    def is_built_in(self) -> bool:
        """Any other op was read from files, or stands for a run or a file that cannot be run."""
        return not (self.files or self.problem)

    @property
    def offered_candidates(self) -> list[str]:
        return [name for name in self.candidates if not (self.gallery and name == FIXED_ALIAS)]

    def accepts(self, sizes: Mapping[str, Value | str]) -> bool:
        return not read_sizes(self.sizes, self.requires, sizes)[1]

    def default_preset(self, device: str) -> str:
        return SMALL_PRESET if device == CPU and SMALL_PRESET in self.presets else next(iter(self.presets))


def without_code(run: RunInfo) -> OpInfo:
    """Returns the op of a run that a script made, or that was opened from a file, whose code is not at hand."""
    case = run.case
    problem = "A script made this run, so only that script can run it again."
    if run.file and not run.scripted:
        problem = "This is a saved run, and opening it ran no code. File › Run the saved case again does."
    about = run.name, case.sizes_text(), f"seed {case.seed}", case.options_text()
    return OpInfo(
        target=run.file or case.target,
        name=os.path.basename(run.file) if run.file else run.name,
        family="Saved runs" if run.file else "From a script",
        summary=", ".join(filter(None, about)) if run.file else "",
        formula="",
        dtypes=(str(case.dtype),),
        sizes={},
        requires=(),
        presets={str(case.preset): PresetInfo("", {}, str(case.dtype), case.seed or 0)},
        candidates=dict.fromkeys(run.candidates, ()),
        gallery=False,
        problem=problem,
    )


def unopened(target: str) -> OpInfo:
    """Returns what the form shows of a file that could not be opened."""
    presets, problem = {"": PresetInfo("", {}, "", 0)}, "It could not be opened. Mend it, and save or open it again."
    return OpInfo(target, os.path.basename(target), "", "", "", ("",), {}, (), presets, {}, False, problem=problem)


class Catalog(Struct, frozen=True, tag=True):
    ops: tuple[OpInfo, ...]


def cached_catalog() -> Catalog:
    """Returns the built-in ops as `make generated` last wrote them, for use until the engine has answered."""
    return msgspec.json.decode(files("kernelscope.resources").joinpath("catalog.json").read_bytes(), type=Catalog)
