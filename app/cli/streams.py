"""Makes standard output and error safe to write to, so that the exit status always says how the kernels fared."""

import errno
import io
import os
import sys
from typing import Any

from kernelscope.reporting.ascii import ERRORS

_lost: list[OSError] = []


class _Descriptor(io.FileIO):
    """Drops what cannot be written. A reader such as `head` may leave early, and that is no error."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            has_left = isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL)
            if self.fileno() == 1 and not has_left:
                _lost.append(error)
            return len(data)


def protect() -> None:
    for number, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        if stream is None:  # The descriptor is closed, and a file that we open later must not get its number.
            os.dup2(os.open(os.devnull, os.O_WRONLY), number)
        if stream is None or (stream is getattr(sys, f"__{name}__") and not stream.isatty()):
            raw = io.BufferedWriter(_Descriptor(number, "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(raw, getattr(stream, "encoding", None), ERRORS, line_buffering=True))
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=ERRORS)


def report_lost_output() -> bool:
    """Says whether output was lost that someone meant to keep, as on a full disk, and tells the user so."""
    sys.stdout.flush()
    if _lost:
        print(f"Error: standard output cannot be written: {_lost[0].strerror}.", file=sys.stderr)
    return bool(_lost)
