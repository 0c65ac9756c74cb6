"""The source of a run's candidates, kept as it ran, since the files may change or be elsewhere."""

import inspect
import linecache
from collections.abc import Iterable
from typing import Any

from kernelscope.engine.loading import user_files
from kernelscope.engine.loading.declaration import Stepped
from kernelscope.engine.loading.plan import Plan
from kernelscope.schema import targets
from kernelscope.schema.report import Implementation
from kernelscope.tracebacks import is_users

_LONGEST = 2**19  # characters of one file


def of(plan: Plan, implementations: Iterable[Implementation]) -> dict[str, str]:
    loaded, case = plan.loaded, plan.case
    launched = [launch.location.file for implementation in implementations for launch in implementation.launches]
    files = launched + [
        line.file for implementation in implementations for site in implementation.sites for line in site
    ]
    files += [file for file in loaded.info.files if targets.is_code(file)]
    ran = {implementation.name for implementation in implementations if not implementation.error}
    files += [_file_of(loaded.code(name)) for name in case.candidates if loaded.label(name) in ran]
    # A kernel's own file is wanted even if it is an installed library's.
    kept = (file for file in dict.fromkeys(files) if file and (is_users(file) or file in launched))
    texts = {file: "".join(linecache.getlines(file)) for file in kept}
    return {file: text for file, text in texts.items() if 0 < len(text) <= _LONGEST}


def files_of(plan: Plan, candidate: str) -> list[str]:
    """Returns the files that a candidate's code may be in."""
    return [
        _file_of(plan.loaded.code(candidate)),
        *filter(targets.is_code, plan.loaded.info.files),
        *user_files.files_read(),
    ]


def _file_of(code: Any) -> str:
    code = code.step if isinstance(code, Stepped) else getattr(code, "forward", code)
    function = inspect.unwrap(getattr(code, "func", code))
    return str(getattr(getattr(function, "__code__", None), "co_filename", ""))
