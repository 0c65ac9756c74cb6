"""`kernelscope run`: a script as Python would run it, and again if an assertion in it fails."""

import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from kernelscope.assertions.first_run import FirstRun
from kernelscope.assertions.recognition import raised_in
from kernelscope.schema.assertions import Origin
from kernelscope.storage.assertion_folder import AssertionFolder


def run_script(script: str, arguments: Sequence[str], folder: AssertionFolder, audits: bool, budget: float) -> int:
    """Returns the script's own exit status."""
    first, origin, path = FirstRun(audits), Origin(os.getcwd(), tuple(arguments)), os.path.abspath(script)
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))

    def run() -> None:
        os.chdir(origin.folder)
        sys.argv = [script, *arguments]
        _execute(path)

    status, raised = 0, None
    try:
        with first.watching(), _caught_too(first):
            run()
    except SystemExit as end:
        status = _status_of(end)
    except Exception as error:
        status, raised = 1, error
        _print(error)
    first.end_script(raised)
    if first.failures or (audits and first.has_asserted):
        from kernelscope.assertions.examination import Examination

        print(f"Running {script} again, to check its assertions.", file=sys.stderr, flush=True)
        again = Examination(script, first, folder, origin, budget, [path])
        with again.leaving_no_trace(), warnings.catch_warnings(action="ignore"), again.recording():
            run()
    return status


def _execute(path: str) -> None:
    """Leaves the script's globals in place when it ends, since its functions are called again afterwards."""
    module = type(sys)("__main__")
    module.__file__ = path
    sys.modules["__main__"] = module
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(module))


@contextmanager
def _caught_too(first: FirstRun) -> Iterator[None]:
    """A script may catch the error of an assertion, to print it and go on."""

    def noting(real: Callable[..., None]) -> Callable[..., None]:
        @wraps(real)
        def assertion(*args: Any, **kwargs: Any) -> None:
            try:
                real(*args, **kwargs)
            except AssertionError as error:
                with suppress(Exception):
                    if found := raised_in(error):
                        first.note(found, passed=False)
                raise

        return assertion

    with ExitStack() as stack:
        for owner, name in ((torch.testing, "assert_close"), (np.testing, "assert_allclose")):
            stack.enter_context(patch.object(owner, name, noting(getattr(owner, name))))
        yield


def _status_of(end: SystemExit) -> int:
    if end.code is None or isinstance(end.code, int):
        return end.code or 0
    print(end.code, file=sys.stderr)
    return 1


def _print(error: BaseException) -> None:
    """Prints the traceback as Python would, with none of our frames."""
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [each for each in shown.stack if os.path.dirname(each.filename) != os.path.dirname(__file__)]
    print("".join(shown.format()), end="", file=sys.stderr)
