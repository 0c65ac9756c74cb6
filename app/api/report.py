"""A report as a script sees it."""

import io
import os
import sys
from functools import cached_property
from typing import Any

import torch
from rich.console import Console
from rich.text import Text

from kernelscope.engine.run import Run
from kernelscope.engine.saving import packing
from kernelscope.engine.two_results import NAME, TwoResults
from kernelscope.reporting import records, terminal
from kernelscope.reporting.ascii import encodable
from kernelscope.schema import report as model
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.storage.migrations import key_of_side


class Report:
    """The result of a check, which is true only for a pass. Of several candidates, it speaks of the worst."""

    def __init__(
        self, name: str, result: model.Report | ErrorInfo, run: Run | None, error: BaseException | None
    ) -> None:
        self._name, self._first, self._held, self._error = name, result, run, error

    @property
    def _result(self) -> model.Report | ErrorInfo:
        return self._first

    @property
    def _run(self) -> Run | None:
        return self._held

    @property
    def verdict(self) -> model.Verdict:
        return "error" if isinstance(self._first, ErrorInfo) else self._first.verdict

    @property
    def summary(self) -> str:
        return str(self.to_dict()["summary"])

    @property
    def first_module(self) -> str | None:
        """Returns the first wrong module of a whole model, by its name in `named_modules()`."""
        name: str | None = self.to_dict()["first_module"]
        return name

    @property
    def modules(self) -> dict[str, str]:
        """Returns each module's own verdict, for a whole model."""
        return dict(self.to_dict()["modules"])

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields of `kernelscope check --json`."""
        if isinstance(self._result, ErrorInfo):
            return records.as_dict(records.error_record(self._name, self._result))
        return records.as_dict(records.record(self._name, self._result, self._result.worst_judgement()))

    def tensor(self, output: str | None = None, side: str | None = None) -> torch.Tensor:
        """Returns an output, by default the candidate's first. `side` may be "reference" or a candidate's name."""
        if (run := self._run) is None or isinstance(self._result, ErrorInfo):
            raise KeyError(f"Nothing ran to its end: {self.summary}")
        first = next(each.name for each in run.info.outputs if each.kind == "output")
        side, known = side or self._result.worst_judgement().candidate, run.info.implementations
        return run.tensors[key_of_side(side, output or first, known)]

    def save(self, path: str | os.PathLike[str], notes: str = "") -> None:
        """Writes a .ksrun file, which `kernelscope` opens anywhere. Raises OSError if it cannot be written."""
        if (run := self._run) is None or isinstance(self._result, ErrorInfo):
            raise ValueError(f"Nothing ran to its end: {self.summary}")
        try:
            packing.write(path, self._result, run, notes)
        except RunError as error:
            raise OSError(str(error)) from None

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __str__(self) -> str:
        result, text = self._result, io.StringIO()
        console = Console(file=text, width=120, color_system=None, force_jupyter=False, markup=False, emoji=False)
        for item in (
            terminal.render_error(self._name, result) if isinstance(result, ErrorInfo) else terminal.render(result)
        ):
            console.print(item, soft_wrap=isinstance(item, Text))
        return encodable(text.getvalue().rstrip(), sys.stdout)

    def __repr__(self) -> str:
        return encodable(f"<Report {self.verdict}: {self.summary}>", sys.stdout)


class ComparisonReport(Report):
    """The report on two tensors, whose findings are made when anything but the verdict is first read."""

    def __init__(self, results: TwoResults) -> None:
        super().__init__(NAME, results.first, results.run, None)
        self._results = results

    @cached_property
    def _result(self) -> model.Report:
        return self._results.finished()

    @property
    def _run(self) -> Run | None:
        if not self._results.is_intact():
            raise ValueError(
                "The tensors have changed since they were compared. Large ones that pass are not copied, so compare "
                "clones if you need them later."
            )
        return self._held
