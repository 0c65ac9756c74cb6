"""Kernelscope's public names. They load on first use, so that importing the package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelscope.api.checks import assert_matches, check, compare
    from kernelscope.api.report import Report
    from kernelscope.api.showing import show
    from kernelscope.engine.declaration import Candidate, Op, Preset, Stepped, Steps
    from kernelscope.engine.draw import Draw
    from kernelscope.engine.stages import stage
    from kernelscope.engine.truth.shadow import rounded
    from kernelscope.model.rules import AllOf, NoWorseThan, RelativeMax, Tolerance
    from kernelscope.model.sizes import Require, Size

__all__ = [
    "AllOf",
    "Candidate",
    "Draw",
    "NoWorseThan",
    "Op",
    "Preset",
    "RelativeMax",
    "Report",
    "Require",
    "Size",
    "Stepped",
    "Steps",
    "Tolerance",
    "assert_matches",
    "check",
    "compare",
    "rounded",
    "show",
    "stage",
]
# Lightest first: a name is taken from the first that has it.
_HOMES = (
    "model.rules",
    "model.sizes",
    "engine.draw",
    "engine.declaration",
    "engine.stages",
    "engine.truth.shadow",
    "api.checks",
    "api.showing",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            module = import_module(f"{__name__}.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
