"""Finds the user's line in what nvcc, NVRTC or the host's compiler has printed."""

import os
import re
import traceback
from pathlib import Path

from kernelscope.engine.backends.backend import CompileError
from kernelscope.engine.backends.cuda_cpp import source_lines

# nvcc writes "file(12): error: …", and gcc "file:12:5: error: …". Both then repeat the line.
_ERROR = re.compile(
    r"^(?P<file>[^\n]*?\.(?:cu|cuh|cpp|cc|h|hpp)|[^\n(]*default_program)(?:\((?P<line>\d+)\)|:(?P<row>\d+)(?::\d+)?)"
    r": (?:fatal |catastrophic )?error(?: #[\w-]+)?: (?P<reason>.*)\n(?:\s*\d+ \|)?(?P<code>.*)",
    re.MULTILINE,
)


def compile_error(chain: list[BaseException]) -> CompileError | None:
    if not (found := _ERROR.search(f"{chain[-1]}\n")):
        return None
    frames = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(chain[-1].__traceback__)]
    files = source_lines.files_near(reversed(frames))
    path = found["file"].rpartition(": ")[2].strip()
    if os.path.isfile(path):
        text, line = Path(path).read_text(errors="replace").splitlines(), int(found["line"] or found["row"])
    else:
        text, line = [found["code"]], 1
    return CompileError(found["reason"].strip(), source_lines.find_line(text, line, files))
