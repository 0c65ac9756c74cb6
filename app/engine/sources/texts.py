"""The source of a run's candidates, kept as it ran, since the files may change or be elsewhere."""

import inspect
import linecache
from collections.abc import Iterable
from typing import Any

from kernelscope.engine.declaration import Stepped
from kernelscope.engine.sources.loaded import Loaded
from kernelscope.model import targets
from kernelscope.model.blame import is_users
from kernelscope.model.case import Case
from kernelscope.model.report import Side

_LONGEST = 2**19  # characters of one file


def of(loaded: Loaded, case: Case, sides: Iterable[Side]) -> dict[str, str]:
    files = [launch.location.file for side in sides for launch in side.launches]
    files += [line.file for side in sides for site in side.sites for line in site]
    files += [file for file in loaded.info.files if targets.is_code(file)]
    ran = {side.name for side in sides if not side.fault}
    files += [_file_of(loaded.code(name)) for name in case.candidates if loaded.label(name) in ran]
    texts = {file: "".join(linecache.getlines(file)) for file in dict.fromkeys(files) if file and is_users(file)}
    return {file: text for file, text in texts.items() if 0 < len(text) <= _LONGEST}


def _file_of(code: Any) -> str:
    code = code.step if isinstance(code, Stepped) else getattr(code, "forward", code)
    function = inspect.unwrap(getattr(code, "func", code))
    return str(getattr(getattr(function, "__code__", None), "co_filename", ""))
