"""Turns an exception into a Fault: what kind it is, in plain words, and on which of the user's lines."""

import linecache
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch
from msgspec.structs import replace

from kernelscope.model.blame import is_users, locate, users_line
from kernelscope.model.faults import Fault, FaultError, Location
from kernelscope.model.rules import REFERENCE

_LONGEST_MESSAGE = 400
_NO_GPU = (
    "not compiled with CUDA",
    "No CUDA GPUs",
    "no NVIDIA driver",
    "'CUDA' backend",
    "dummy base class",
    "CUDA_HOME",
    "No viable backend",
)


def explain(error: BaseException, side: str | None = None, last_launch: Location | None = None) -> Fault:
    chain = list(_causes(error))
    cause = chain[-1]
    frames = [frame for each in chain for frame in traceback.extract_tb(each.__traceback__)]
    location = users_line((frame.filename, frame.lineno or 0) for frame in reversed(frames))
    if isinstance(cause, FaultError):
        return replace(cause.fault, side=side, location=cause.fault.location or location)
    text = _headline(cause)
    who = {None: Path(location.file).name if location else "The op", REFERENCE: "The reference"}.get(side, side)
    fault = Fault("exception", f"{who} raised {type(cause).__name__}: {text}", location, _details(frames, cause), side)

    if _context_is_ruined():
        launch = last_launch and locate(last_launch.file, last_launch.line)
        what = "accessed memory illegally on the GPU" if "illegal memory" in text else "faulted on the GPU"
        hint = " The line is that of its last launch." if launch else ""
        message = f"{who} {what} ({text}).{hint}"
        return replace(fault, kind="illegal-access", message=message, location=launch or location, fatal=True)
    if isinstance(cause, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in text:
        return replace(fault, kind="memory", message=f"{who} ran out of memory: {text}")
    if isinstance(cause, SyntaxError) and cause.filename and cause.lineno:
        where = locate(cause.filename, cause.lineno)
        message = f"{Path(cause.filename).name} has a syntax error: {cause.msg}"
        return replace(fault, kind="compile", message=message, location=where)
    if isinstance(cause, SyntaxError):
        return replace(fault, kind="compile", message=f"{who} is not Python source: {cause.msg}")
    if isinstance(cause, ModuleNotFoundError):
        return replace(fault, message=f"{who} needs a package that is not installed. {text}.")
    if not torch.cuda.is_available() and any(words in text for words in _NO_GPU):
        needs = f"`{location.code}`" if location else "Something that it does"
        return replace(fault, message=f"{who} needs a real GPU: {needs} cannot be emulated ({text}).")
    if compiling := [each for each in chain if type(each).__module__.startswith("triton.compiler")]:
        files = [frame.filename for frame in frames if is_users(frame.filename)]
        where_in_kernel = _line_in_kernel(compiling[-1], [*_kernel_files(error), *files])
        reason = getattr(cause, "error_message", None) or text
        message = f"{who} does not compile: {reason}"
        return replace(fault, kind="compile", message=message, location=where_in_kernel or location)
    return fault


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Triton wraps the real error, sometimes several times. A wrapper of the user's own is what they meant to say."""
    while error is not None:
        yield error
        error = error.__cause__ if type(error).__module__.startswith("triton") else None


def _headline(error: BaseException) -> str:
    line = next(iter(str(error).strip().splitlines()), "(no message)")
    return line if len(line) <= _LONGEST_MESSAGE else line[:_LONGEST_MESSAGE] + "…"


def _details(frames: list[traceback.FrameSummary], cause: BaseException) -> str:
    """The user's part of the traceback."""
    theirs = [frame for frame in frames if is_users(frame.filename)]
    return "".join([*traceback.format_list(theirs), *traceback.format_exception_only(cause)])


def _context_is_ruined() -> bool:
    """After an illegal access or a device assert, every CUDA call in this process fails."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def _kernel_files(error: BaseException) -> Iterator[str]:
    """The files of the kernels that Triton was compiling when it raised, innermost first."""
    for each in reversed(list(_causes(error))):
        for frame, _ in reversed(list(traceback.walk_tb(each.__traceback__))):
            if isinstance(file := getattr(frame.f_locals.get("self"), "file_name", None), str):
                yield file


def _line_in_kernel(error: BaseException, files: list[str]) -> Location | None:
    """Triton counts lines from the kernel's `def`, and does not say in which file."""
    source, line = getattr(error, "src", None), getattr(getattr(error, "node", None), "lineno", None)
    if not source or not line:
        return None
    definition = source.splitlines()[0].strip()
    for file in filter(is_users, files):
        linecache.checkcache(file)
        for number, text in enumerate(linecache.getlines(file)):
            if text.strip() == definition:
                return locate(file, number + line)
    return None
