"""Watches Triton launches: where they come from on a GPU, and how far they are in the interpreter."""

import sys
import traceback
from typing import Any

from triton.runtime.jit import JITFunction

from kernelscope.engine import progress
from kernelscope.model.blame import is_users
from kernelscope.model.faults import Location


def watch_compiled() -> None:
    """A GPU reports a bad access, or hangs, long after the line that launched the kernel has returned."""
    launch = JITFunction.run

    def run(*arguments: Any, **named: Any) -> Any:
        if monitor := progress.current.get():
            for frame, line in traceback.walk_stack(sys._getframe()):
                if is_users(frame.f_code.co_filename):
                    monitor.last_launch = Location(frame.f_code.co_filename, line)
                    break
        return launch(*arguments, **named)

    JITFunction.run = run


def watch_interpreted() -> None:
    from kernelscope.engine.interpreter.patches import watch_programs

    def advance(done: int, total: int) -> None:
        if monitor := progress.current.get():
            monitor.launches += done == 0
            monitor.advance(0 if monitor.stepping else done, total)

    watch_programs(advance)
