"""A report as a script sees it."""

import io
import os
from typing import Any

import torch
from rich.console import Console
from rich.text import Text

from kernelscope.cli import records, render
from kernelscope.engine import packing
from kernelscope.engine.run import Run
from kernelscope.model import report as model
from kernelscope.model import saved
from kernelscope.model.faults import Fault, FaultError


class Report:
    """True only if the verdict is "pass". With several candidates, it speaks of the one that fared worst."""

    def __init__(self, name: str, result: model.Report | Fault, run: Run | None, error: BaseException | None) -> None:
        self._name, self._result, self._run, self._error = name, result, run, error

    @property
    def verdict(self) -> model.Verdict:
        return "error" if isinstance(self._result, Fault) else self._result.verdict

    @property
    def summary(self) -> str:
        return str(self.to_dict()["summary"])

    def to_dict(self) -> dict[str, Any]:
        """The fields of `kernelscope check --json`."""
        if isinstance(self._result, Fault):
            return records.plain(records.error_record(self._name, self._result))
        return records.plain(records.record(self._name, self._result, self._result.gravest_judgement()))

    def tensor(self, output: str | None = None, side: str | None = None) -> torch.Tensor:
        """By default the candidate's first output. `side` may be "reference" or a candidate's name."""
        if self._run is None or isinstance(self._result, Fault):
            raise KeyError(f"Nothing ran to its end: {self.summary}")
        first = next(each.name for each in self._run.info.outputs if each.kind == "output")
        return self._run.tensors[side or self._result.gravest_judgement().candidate, output or first]

    def save(self, path: str | os.PathLike[str], notes: str = "") -> None:
        """As a .ksrun file, which `kernelscope` opens anywhere. Raises OSError if it cannot be written."""
        if self._run is None or isinstance(self._result, Fault):
            raise ValueError(f"Nothing ran to its end: {self.summary}")
        try:
            with saved.writing(path, self._result, notes) as writer:
                for piece in packing.pieces(self._run, self._result.subjects(), saved.WHOLE_UP_TO):
                    writer.add(piece)
        except FaultError as error:
            raise OSError(str(error)) from None

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __str__(self) -> str:
        result, text = self._result, io.StringIO()
        console = Console(file=text, width=120, color_system=None, force_jupyter=False, markup=False, emoji=False)
        for item in render.render_fault(self._name, result) if isinstance(result, Fault) else render.render(result):
            console.print(item, soft_wrap=isinstance(item, Text))
        return text.getvalue().rstrip()

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.summary}>"
