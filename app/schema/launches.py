"""Kernel launches, and the stores that Triton's programs made."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from kernelscope.schema.errors import Location

USUAL_TILES = (8, 16, 32, 64, 128, 256, 512, 1024)  # for code whose launches cannot be seen


class Launch(Struct, frozen=True):
    kernel: str
    location: Location  # of its definition
    grid: tuple[int, ...]
    constants: tuple[tuple[str, str], ...]  # constexprs, and options such as num_warps
    ranges: tuple[int, ...] = ()  # the lengths of its tl.arange calls
    config: int | None = None  # the autotune config that ran
    configs: tuple[str, ...] = ()
    calls: int = 1
    block: tuple[int, ...] = ()  # threads, where the kernel is not Triton's to lay out
    language: Literal["Triton", "CUDA C++", "Inductor", "other"] = "Triton"

    def __str__(self) -> str:
        extents = ("grid", self.grid), ("block", self.block)
        parts = [self.kernel, *(f"{name} {' × '.join(map(str, sizes))}" for name, sizes in extents if sizes)]
        parts += [f"{name}={value}" for name, value in self.constants]
        if self.ranges:
            parts.append(f"ranges of {', '.join(map(str, self.ranges))}")
        if self.config is not None:
            parts.append(f"autotune config {self.config} (of 0–{len(self.configs) - 1})")
        if self.calls > 1:
            parts.append(f"{self.calls} times")
        return ", ".join(parts)


class Store(Struct, frozen=True):
    launch: int  # among the implementation's launches
    program: tuple[int, ...]
    lines: tuple[Location, ...]  # the store, then the lines of the kernel that led to it
    atomic: bool


def tile_sizes(launches: Iterable[Launch]) -> dict[int, list[str]]:
    """Returns the tile sizes, smallest first, each with the constexprs that have its value."""
    tiles: dict[int, list[str]] = {}
    for launch in launches:
        tiles |= {length: [] for length in launch.ranges if length > 1 and length not in tiles}
        for name, value in launch.constants:
            length = int(value) if value.isdigit() and not name.startswith("num_") else 0
            if length in launch.ranges or (length >= 8 and length.bit_count() == 1):
                tiles[length] = list(dict.fromkeys([*tiles.get(length, ()), name]))
    return {length: tiles[length] for length in sorted(tiles) if length > 1}


def tile_name(tiles: dict[int, list[str]], length: int, axis: str = "") -> str:
    """Returns a tile size's name, as in "BLOCK_N=64"."""
    names = sorted(tiles.get(length, ()), key=lambda name: not (axis and name.upper().endswith(axis.upper())))
    return f"{names[0]}={length}" if names else f"tiles of {length}"


def chosen_configs(launches: Iterable[Launch]) -> dict[str, int]:
    return {launch.kernel: launch.config for launch in launches if launch.config is not None}
