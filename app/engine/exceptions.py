"""Turns an exception into plain data: what kind it is, in plain words, and on which of the user's lines."""

import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch
from msgspec.structs import replace

from kernelscope.engine.backends.machine import BACKENDS
from kernelscope.engine.common.progress import Stopped
from kernelscope.engine.isolation.cuda_emulation import OUR_GAP
from kernelscope.schema.errors import ErrorInfo, Location, RunError
from kernelscope.schema.rules import REFERENCE
from kernelscope.tracebacks import is_users, locate, users_line

_LONGEST_MESSAGE = 400
_NO_GPU = (
    "not compiled with CUDA",
    "No CUDA GPUs",
    "no NVIDIA driver",
    "'CUDA' backend",
    "with arguments from the 'CPU' backend",
    "dummy base class",
    "CUDA_HOME",
    "No viable backend",
)


def describe(error: BaseException, implementation: str | None = None, last_launch: Location | None = None) -> ErrorInfo:
    chain = list(_causes(error))
    cause = chain[-1]
    frames = [frame for each in chain for frame in traceback.extract_tb(each.__traceback__)]
    location = users_line((frame.filename, frame.lineno or 0) for frame in reversed(frames))
    if isinstance(cause, RunError):
        return replace(cause.info, implementation=implementation, location=cause.info.location or location)
    text = _headline(cause)
    who = {None: Path(location.file).name if location else "The op", REFERENCE: "The reference"}.get(
        implementation, implementation
    )
    info = ErrorInfo(
        "exception", f"{who} raised {type(cause).__name__}: {text}", location, _details(frames, cause), implementation
    )

    if _context_is_ruined():
        launch = last_launch and locate(last_launch.file, last_launch.line)
        what = "accessed memory illegally on the GPU" if "illegal memory" in text else "faulted on the GPU"
        hint = " The line is that of its last launch." if launch else ""
        message = f"{who} {what} ({text}).{hint}"
        return replace(info, kind="illegal-access", message=message, location=launch or location, fatal=True)
    if isinstance(cause, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in text:
        return replace(info, kind="memory", message=f"{who} ran out of memory: {text}")
    if isinstance(cause, SyntaxError) and cause.filename and cause.lineno:
        where = locate(cause.filename, cause.lineno)
        message = f"{Path(cause.filename).name} has a syntax error: {cause.msg}"
        return replace(info, kind="compile", message=message, location=where)
    if isinstance(cause, SyntaxError):
        return replace(info, kind="compile", message=f"{who} is not Python source: {cause.msg}")
    if isinstance(cause, ModuleNotFoundError):
        advice = " It is made for Linux only: run on a worker, with --on." if _lacks_triton(cause) else ""
        return replace(info, message=f"{who} needs a package that is not installed. {text}.{advice}")
    if not torch.cuda.is_available() and any(words in text for words in _NO_GPU):
        needs = f"`{location.code}`" if location else "Something that it does"
        return replace(info, message=f"{who} needs a real GPU: {needs} cannot be emulated ({text}). {OUR_GAP}")
    for backend in BACKENDS:
        if compiling := backend.compile_error(chain):
            message = f"{who} does not compile: {compiling.reason or text}"
            return replace(info, kind="compile", message=message, location=compiling.location or location)
    return info


def is_interrupt(error: BaseException) -> bool:
    """Says whether an exception is meant for whoever started the run, as Ctrl+C and pytest's skip are."""
    from_pytest = any(kind.__module__.startswith("_pytest") for kind in type(error).__mro__)
    return isinstance(error, Stopped | KeyboardInterrupt) or from_pytest


def in_brief(error: BaseException) -> str:
    """Returns an exception in one line that blames nobody."""
    cause = list(_causes(error))[-1]
    return cause.info.message if isinstance(cause, RunError) else f"{type(cause).__name__}: {_headline(cause)}"


def raise_if_fatal(error: BaseException) -> None:
    """Raises what must end the whole run. It is for steps that may fail without changing the verdict."""
    if is_interrupt(error):
        raise error
    if (info := describe(error)).fatal:
        raise RunError(info) from None


def _lacks_triton(error: ModuleNotFoundError) -> bool:
    return (error.name or "").partition(".")[0] == "triton" and sys.platform != "linux"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error and what a back end has wrapped in it. A wrapper of the user's own is what they meant to say."""
    while error is not None:
        yield error
        error = error.__cause__ if any(backend.is_wrapper(error) for backend in BACKENDS) else None


def _headline(error: BaseException) -> str:
    line = next(iter(str(error).strip().splitlines()), "(no message)")
    return line if len(line) <= _LONGEST_MESSAGE else line[:_LONGEST_MESSAGE] + "…"


def _details(frames: list[traceback.FrameSummary], cause: BaseException) -> str:
    """Returns the user's part of the traceback."""
    theirs = [frame for frame in frames if is_users(frame.filename)]
    return "".join([*traceback.format_list(theirs), *traceback.format_exception_only(cause)])


def _context_is_ruined() -> bool:
    """Says whether an illegal access or a device assert has made every CUDA call in this process fail."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
