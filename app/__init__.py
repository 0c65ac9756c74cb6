"""Kernelscope's public names. They load on first use, so that importing the package costs nothing."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelscope.api.checks import assert_matches, check, check_model, compare
    from kernelscope.api.report import Report
    from kernelscope.api.showing import show
    from kernelscope.engine.common.draw import Draw
    from kernelscope.engine.execution.stages import stage
    from kernelscope.engine.float64.shadows import rounded
    from kernelscope.engine.loading.declaration import Candidate, Op, Preset, Stepped, Steps
    from kernelscope.schema.rules import AllOf, NoWorseThan, RelativeMax, Tolerance
    from kernelscope.schema.sizes import Require, Size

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
    "check_model",
    "compare",
    "rounded",
    "show",
    "stage",
]
_HOMES = {
    "api.checks": ("assert_matches", "check", "check_model", "compare"),
    "api.report": ("Report",),
    "api.showing": ("show",),
    "engine.common.draw": ("Draw",),
    "engine.execution.stages": ("stage",),
    "engine.float64.shadows": ("rounded",),
    "engine.loading.declaration": ("Candidate", "Op", "Preset", "Stepped", "Steps"),
    "schema.rules": ("AllOf", "NoWorseThan", "RelativeMax", "Tolerance"),
    "schema.sizes": ("Require", "Size"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            drawn = random.getstate()  # Importing rich draws a number, and the caller may have set a seed.
            module = import_module(f"{__name__}.{home}")
            random.setstate(drawn)
            globals()[name] = getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
