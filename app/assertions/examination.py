"""A test's second run, which is recorded, and the check of each assertion that it comes to."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from kernelscope.assertions import closeness
from kernelscope.assertions.first_run import FirstRun
from kernelscope.assertions.recognition import Comparison, Site, comparison_in, is_negated, with_code
from kernelscope.engine import exceptions
from kernelscope.engine.assertions import frames
from kernelscope.engine.assertions.judging import check_operands, compare_operands
from kernelscope.engine.assertions.operands import Operand, Operands, recorded_operands
from kernelscope.engine.assertions.recorder import OnReturn, Recorder
from kernelscope.engine.common.nested import map_tensors
from kernelscope.engine.saving import packing
from kernelscope.reporting.records import assertion_record
from kernelscope.schema.assertions import Assertion, Origin
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.report import Report
from kernelscope.storage.assertion_folder import AssertionFolder

_PASSED_AGAIN = "It passed when the test was run again, so these are not the values with which it failed."
_NOT_REACHED = "the test did not come to this assertion when it was run again"


@dataclass
class _Seen:
    comparison: Comparison
    operands: Operands
    passed: bool = False
    accepts_zeros: bool = False


class Examination:
    def __init__(
        self, test: str, first: FirstRun, folder: AssertionFolder, origin: Origin, budget: float, files: Sequence[str]
    ) -> None:
        self.first = first
        self._test, self._folder, self._budget, self._files = test, folder, budget, files
        self._origin = replace(origin, interpreted=os.environ.get("TRITON_INTERPRET") == "1", saved_in=str(folder.path))
        self._due = {each.site: each for each in first.failures}
        self._seen: dict[Site, _Seen] = {}
        self._not_comparisons: set[Site] = set()
        self._recorder = Recorder(self._on_frame)
        self._count = self._saved = self._depth = 0

    @contextmanager
    def leaving_no_trace(self) -> Iterator[None]:
        """Later tests draw what they would have without us. Each failure is saved, whatever becomes of the run."""
        draws = self.first.draws[-1].anew()
        try:
            yield
        finally:
            draws.restore()
            for comparison in self._due.values():
                first, second = (Operand.of(value, name) for name, value in comparison.operands.items())
                self._save(
                    comparison, partial(compare_operands, operands=Operands((first, second)), reason=_NOT_REACHED)
                )

    @contextmanager
    def recording(self) -> Iterator[None]:
        """The checks follow at once, while the test's fixtures and patches are still in force."""
        self.first.draws[-1].restore()
        # The system's own encoding may lack a character that the test prints.
        with open(os.devnull, "w", encoding="utf-8") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
            try:
                with closeness.noticed(self._on_answer, only_failures=False), self._recorder.active():
                    yield
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    raise
            for site in self._not_comparisons - self._seen.keys():
                self._due.pop(site, None)
            for seen in self._seen.values():
                self._check(seen, self._due.pop(seen.comparison.site, None) is not None)

    def _is_wanted(self, comparison: Comparison) -> bool:
        """Of the calls from one place, the first that fails is kept, or else the last."""
        earlier = self._seen.get(comparison.site)
        return (self.first.audits or comparison.site in self._due) and (earlier is None or earlier.passed)

    def _on_answer(self, comparison: Comparison, passed: bool) -> None:
        self._count += 1
        if self._is_wanted(comparison) and not is_negated(comparison):
            seen = _Seen(comparison, recorded_operands(self._recorder, comparison.operands, comparison.frame), passed)
            self._keep(seen)

    def _on_frame(self, frame: FrameType) -> OnReturn | None:
        if self._depth:  # A library's assertion is made of others.
            return None
        with self._recorder.paused():
            comparison = comparison_in(frame)
        if comparison is None:
            return None
        self._count += 1
        count, start = self._count, self._recorder.builder.position
        is_library = frame.f_globals["__name__"].startswith(("torch.", "numpy."))
        self._depth += is_library
        seen = None
        if self._is_wanted(comparison):
            seen = _Seen(comparison, recorded_operands(self._recorder, comparison.operands, comparison.frame))
            comparison.again = partial(_passes, frames.call_of(frame), comparison.operands)

        def end(value: Any, raised: bool) -> None:
            self._depth -= is_library
            if any(each.kind == "launch" for each in self._recorder.builder.recording.steps[start:]):
                self._not_comparisons.add(comparison.site)  # What it was given are inputs, and not results.
            elif seen and (count == self._count or (raised and comparison.site in self._due)):
                seen.passed = value is not False and not (raised and value is None)
                self._keep(seen)

        return end

    def _keep(self, seen: _Seen) -> None:
        self._seen[seen.comparison.site] = seen
        if seen.passed and self.first.audits and seen.comparison.again:
            with self._recorder.paused(), suppress(Exception):
                candidate, reference = seen.operands.ordered()
                name = list(seen.comparison.operands)[seen.operands.pair.index(candidate)]
                zeros = seen.comparison.operands | {name: _zeros_like(seen.comparison.operands[name])}
                is_zero = not any(each.any() for each in reference.values.values())
                seen.accepts_zeros = not is_zero and seen.comparison.again(zeros)
        seen.comparison.operands, seen.comparison.frame, seen.comparison.again = {}, None, None

    def _check(self, seen: _Seen, failed: bool) -> None:
        if not (failed or seen.passed):
            return
        notes = (_PASSED_AGAIN,) if failed and seen.passed else ()
        check = partial(
            check_operands, operands=seen.operands, recording=self._recorder.builder.recording, budget=self._budget
        )
        self._save(seen.comparison, check, passed=not failed, accepts_zeros=seen.accepts_zeros, notes=notes)

    def _save(self, comparison: Comparison, check: Any, **more: Any) -> None:
        assertion = Assertion(self._test, with_code(comparison.location), tolerance=comparison.tolerance, **more)
        result: Report | ErrorInfo
        name = None
        try:
            result, run = check(assertion)
            if assertion.passed and result.verdict != "fail" and not assertion.accepts_zeros:
                return
            self._saved += 1
            packing.write(path := self._folder.new_run(self._test, self._saved), result, run)
            name = path.name
        except RunError as error:
            result = error.info
        except Exception as error:
            result = ErrorInfo("exception", f"Kernelscope failed on this assertion ({exceptions.in_brief(error)}).")
        self._folder.add(assertion_record(assertion, result, self._origin, self._files, name))


def _passes(call: frames.FrameCall, old: dict[str, Any], new: dict[str, Any]) -> bool:
    names = call.function.__code__.co_varnames if hasattr(call.function, "__code__") else ()
    args = [new[name] if name in old else each for name, each in zip(names, call.args, strict=False)]
    try:
        return call.function(*args, **call.kwargs) is not False
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        return False


def _zeros_like(value: Any) -> Any:
    is_numpys = isinstance(value, float | np.ndarray | np.generic)
    return np.zeros_like(value) if is_numpys else map_tensors(value, torch.zeros_like)
