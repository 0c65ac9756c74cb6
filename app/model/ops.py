"""An op as the window and the command line see it: a description with no code in it."""

from importlib.resources import files

import msgspec
from msgspec import Struct

from kernelscope.model.machine import CPU, Need
from kernelscope.model.sizes import Require, Size, Value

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

    def default_preset(self, device: str) -> str:
        return SMALL_PRESET if device == CPU and SMALL_PRESET in self.presets else next(iter(self.presets))


class Catalog(Struct, frozen=True, tag=True):
    ops: tuple[OpInfo, ...]


def cached_catalog() -> Catalog:
    """The built-in ops as `make catalog` last wrote them, for use until the engine has answered."""
    return msgspec.json.decode(files("kernelscope.resources").joinpath("catalog.json").read_bytes(), type=Catalog)
