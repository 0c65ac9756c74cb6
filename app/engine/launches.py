"""Watches Triton launches: where they come from on a GPU, and how far they are in the interpreter."""

import os
import re
import sys
import traceback
from collections import defaultdict
from functools import lru_cache
from typing import Any
from unittest.mock import patch

from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from kernelscope.engine import progress
from kernelscope.engine.guards import watch
from kernelscope.model.blame import is_users
from kernelscope.model.faults import Location


def watch_compiled() -> None:
    launch, tune = JITFunction.run, Autotuner.run

    def run(kernel: Any, *arguments: Any, **named: Any) -> Any:
        if (seen := watch.current()) is None:
            return launch(kernel, *arguments, **named)
        # A GPU reports a bad access, or hangs, long after the line that launched the kernel has returned.
        if monitor := progress.current.get():
            for frame, line in traceback.walk_stack(sys._getframe()):
                if is_users(frame.f_code.co_filename):
                    monitor.last_launch = Location(frame.f_code.co_filename, line)
                    break
        if seen.probing:
            # Triton's cache in memory does not know of this setting, so the probe keeps its own. One stage leaves
            # room for tiles that are twice as large.
            caches = vars(kernel).setdefault("_probe_caches", defaultdict(kernel.create_binder))
            with patch.dict(os.environ, TRITON_F32_DEFAULT="tf32x3"), patch.object(kernel, "device_caches", caches):
                compiled = launch(kernel, *arguments, **named | {"num_stages": 1})
        else:
            compiled = launch(kernel, *arguments, **named)
        if hasattr(compiled, "asm"):
            tf32, narrow = _precisions(compiled.asm["ttir"])
            seen.tf32, seen.narrow = seen.tf32 or tf32, seen.narrow or narrow
        return compiled

    def run_tuned(tuner: Any, *arguments: Any, **named: Any) -> Any:
        if not ((seen := watch.current()) and seen.probing):
            return tune(tuner, *arguments, **named)
        with patch.multiple(tuner, cache={}, cache_results=False, _bench=lambda *_, **__: [0.0] * 3):
            return tune(tuner, *arguments, **named)

    JITFunction.run, Autotuner.run = run, run_tuned


@lru_cache(256)
def _precisions(ttir: str) -> tuple[bool, bool]:
    """Whether it multiplies fp32 in TF32, and whether it has floats of fewer bits."""
    tf32 = re.search(r"tt\.dot .*inputPrecision = tf32\b.*: tensor<[\dx]+f32> \*", ttir)
    return bool(tf32), bool(re.search(r"[<x ](b?f16|f8E\w+)\b", ttir))


def watch_interpreted() -> None:
    from kernelscope.engine.interpreter.patches import watch_programs

    def advance(done: int, total: int) -> None:
        if monitor := progress.current.get():
            monitor.interpreted = True
            monitor.advance(0 if monitor.stepping else done, total)

    watch_programs(advance)
