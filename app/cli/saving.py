"""--save: of the runs of one command, the first that fared worst goes into the file."""

from pathlib import Path

from kernelscope.cli.output import err
from kernelscope.schema import command_lines
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.report import Report
from kernelscope.storage.run_file import check_name
from kernelscope.worker.client import Engines

_WORTH = ("error", "pass", "unsure", "fail")  # a run whose candidate crashed has the least to show


class WorstRunSaver:
    def __init__(self, engines: Engines, path: Path | None, notes: str) -> None:
        self._engines, self._path, self._notes = engines, path, notes
        self._worth, self._error = (
            -1,
            None if path is None else ErrorInfo("usage", f"Nothing ran, so {path} was not written."),
        )
        if path:
            check_name(path)

    def offer(self, result: Report | ErrorInfo) -> None:
        """Saves the run if it is the worst so far, while the engine still has it."""
        if self._path and isinstance(result, Report):
            worth = max(_WORTH.index(each.verdict) for each in result.judgements)
            try:
                if worth > self._worth:
                    self._worth, self._error = worth, None
                    self._engines.save(result, self._path, self._notes)
            except RunError as error:
                self._error = error.info

    def finish(self) -> None:
        if self._error and self._worth >= 0:
            raise RunError(self._error)
        if self._path:
            opening = f"Saved. To open it: kernelscope {command_lines.quote(str(self._path))}"
            err.print(self._error.message if self._error else opening, soft_wrap=True)
