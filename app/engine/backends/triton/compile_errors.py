"""Finds the line of the user's kernel at which Triton's compiler gave up."""

import linecache
import sys
import traceback
from collections.abc import Iterator

from kernelscope.engine.backends.backend import CompileError
from kernelscope.schema.errors import Location
from kernelscope.tracebacks import is_users, locate


def compile_error(chain: list[BaseException]) -> CompileError | None:
    compiling = [each for each in chain if type(each).__module__.startswith("triton.compiler")]
    removed = _removed_feature(chain[-1])
    if not compiling:
        return CompileError(removed, None) if removed else None
    callers = [frame.f_code.co_filename for each in chain for frame, _ in traceback.walk_tb(each.__traceback__)]
    location = _line_in_kernel(compiling[-1], [*_kernel_files(chain), *callers])
    return CompileError(removed or getattr(chain[-1], "error_message", None), location)


def _removed_feature(error: BaseException) -> str | None:
    if not (isinstance(error, NotImplementedError) and str(error).startswith("Block pointers have been removed")):
        return None
    return (
        f"it uses block pointers (tl.make_block_ptr, tl.advance), which Triton {sys.modules['triton'].__version__} has "
        "removed. Use tl.make_tensor_descriptor, or install a Triton that has them, such as 3.6."
    )


def _kernel_files(chain: list[BaseException]) -> Iterator[str]:
    """Yields the files of the kernels that Triton was compiling when it raised, innermost first."""
    for each in reversed(chain):
        for frame, _ in reversed(list(traceback.walk_tb(each.__traceback__))):
            if isinstance(file := getattr(frame.f_locals.get("self"), "file_name", None), str):
                yield file


def _line_in_kernel(error: BaseException, files: list[str]) -> Location | None:
    """Looks for the kernel in the files, since Triton counts lines from its `def` and names no file."""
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
