"""Watches a test's own run, as lightly as can be: its random generators, and the comparisons that fail."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from kernelscope.assertions import closeness
from kernelscope.assertions.draws import Draws
from kernelscope.assertions.recognition import Comparison, Site, comparison_in, is_negated, raised_in

_MOST_FAILURES = 20  # places in one script


class FirstRun:
    def __init__(self, audits: bool) -> None:
        self.audits = audits
        self.draws: list[Draws] = []  # before the fixtures, if there are any, and before the test
        self.failures: list[Comparison] = []
        self.has_asserted = self.has_ended = False
        self._not_close: dict[Site, Comparison] = {}

    def note_draws(self, held: Iterable[object] = ()) -> None:
        self.draws.append(Draws(held))

    @contextmanager
    def watching(self, held: Iterable[object] = ()) -> Iterator[None]:
        __tracebackhide__ = True
        self.note_draws(held)
        before = sys.getprofile()
        try:
            with closeness.noticed(self.note, only_failures=not self.audits):
                sys.setprofile(self._profile if self.audits else before)
                yield
        finally:
            sys.setprofile(before)

    def note(self, comparison: Comparison, passed: bool) -> None:
        self.has_asserted = True
        if not passed and comparison.site not in self._not_close and not is_negated(comparison):
            self._not_close[comparison.site] = comparison

    def end(self, error: BaseException | None, counts: bool = True) -> None:
        """Takes the comparison that has failed the test. One that is False in a test that passes is no failure."""
        with suppress(Exception):
            self.failures = list(filter(None, [self._behind(error) if error else None]))
            self.has_ended = counts
        self._not_close.clear()

    def end_script(self, error: BaseException | None) -> None:
        """A script often only prints what `allclose` says, so every comparison that has failed counts."""
        with suppress(Exception):
            if error and (found := self._behind(error)):
                self._not_close.setdefault(found.site, found)
        self.failures, self.has_ended = list(self._not_close.values())[:_MOST_FAILURES], True

    def _behind(self, error: BaseException) -> Comparison | None:
        if not (isinstance(error, AssertionError | ValueError | RuntimeError) or type(error).__name__ == "Failed"):
            return None
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        last = next((each for each in reversed(self._not_close.values()) if each.frame in frames), None)
        raised = raised_in(error) if isinstance(error, AssertionError) or type(error).__name__ == "Failed" else None
        if last and raised and last.site[2:] == raised.site[2:]:  # The helper has asked allclose.
            return last
        return raised or (last if last and _follows(error, last) else None)

    def _profile(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and not self.has_asserted:
            with suppress(Exception):
                self.has_asserted = comparison_in(frame) is not None


def _follows(error: BaseException, comparison: Comparison) -> bool:
    """Says whether the error was raised by the code that has compared, and not by something that it went on to call."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    inner = frames[frames.index(comparison.frame) + 1 :] if comparison.frame else []
    helpers = ("_pytest", "unittest", "pytest")
    return all(
        str(each.f_globals.get("__name__")).startswith(helpers) or each.f_code.co_filename == comparison.site[0]
        for each in inner
    )
