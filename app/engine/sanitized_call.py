"""The program that compute-sanitizer runs: one call of a case's candidate, with no guards. Its argument is a folder."""

import sys
import uuid
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from kernelscope.engine import checking
from kernelscope.engine.backends.cuda_cpp import extensions
from kernelscope.engine.backends.cuda_cpp.sanitizer import CASE_FILE, SOURCE_SUFFIX
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.loading.plan import plan_case
from kernelscope.engine.loading.targets import load
from kernelscope.engine.pipeline import running
from kernelscope.schema.case import Case


def main(folder: Path) -> None:
    case, monitor = msgspec.json.decode((folder / CASE_FILE).read_bytes(), type=Case), Monitor()
    with Hooks() as hooks:
        _add_line_information(hooks, folder)
        with checking.engine_scope(case):
            plan = plan_case(load(case), case, "once")
            with running(plan, monitor):
                call = Calls(plan).build(plan.case.candidates[0])
                try:
                    Harness(plan, monitor).run_bare(call)
                finally:
                    for file in filter(Path.exists, map(Path, extensions.generated_files)):
                        _keep(folder, file.read_text(errors="replace"))


def _keep(folder: Path, text: str) -> None:
    """Leaves a text that was compiled, since the lines in the report are counted in it."""
    (folder / f"{uuid.uuid4().hex}{SOURCE_SUFFIX}").write_text(text)


def _add_line_information(hooks: Hooks, folder: Path) -> None:
    def program(real: Any, code: Any, code_type: str, options: Any = None) -> Any:
        options = options or core.ProgramOptions()
        options.lineinfo = True
        _keep(folder, str(code))
        return real(code, code_type, options)

    def compiled(real: Any, source: str, options: Any = (), *rest: Any, **named: Any) -> Any:
        _keep(folder, source)
        return real(source, (*options, "-lineinfo"), *rest, **named)

    with suppress(ImportError):
        hooks.wrap(core := import_module("cuda.core"), "Program", program)
    with suppress(ImportError, AttributeError):
        hooks.wrap(import_module("cupy.cuda.compiler"), "_compile_module_with_cache", compiled)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
