"""What the plugin does once its flag is given. A test's outcome is settled and reported before any of ours begins."""

import warnings
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pytest

from kernelscope.reporting import assertions as wording
from kernelscope.schema import command_lines
from kernelscope.schema.assertions import DEFAULT_FOLDER, Origin
from kernelscope.schema.case import DEFAULT_BUDGET
from kernelscope.schema.errors import RunError
from kernelscope.storage.assertion_folder import AssertionFolder

if TYPE_CHECKING:
    from kernelscope.assertions.examination import Examination
    from kernelscope.assertions.first_run import FirstRun

Wrapper = Generator[None, Any, Any]


class Hooks:
    def __init__(self, config: pytest.Config) -> None:
        options, budget = config.option, config.option.kernelscope_explain
        self._folder = AssertionFolder(config.invocation_params.dir / (options.kernelscope or DEFAULT_FOLDER))
        self._audits, self._budget = options.kernelscope_audit, DEFAULT_BUDGET if budget is None else max(0.0, budget)
        self._origin = Origin(str(config.rootpath))
        self._is_worker = hasattr(config, "workerinput")
        self._problem: str | None = None
        self._first: FirstRun | None = None
        self._again: Examination | None = None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if not (self._is_worker or session.config.option.collectonly):
            try:
                self._folder.begin()
            except RunError as error:
                self._problem = str(error)

    # As the outermost, so that the second run falls outside a time limit, and outside another plugin's repeats.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Wrapper:
        try:
            return (yield)
        finally:
            first, self._first = self._first, None
            if first and first.has_ended and (first.failures or (self._audits and first.has_asserted)):
                self._run_again(item, nextitem, first)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        if self._again:
            self._again.first.draws[0].restore()
        elif not self._problem:
            with suppress(Exception):
                from kernelscope.assertions.first_run import FirstRun  # This imports torch.

                self._first = FirstRun(self._audits)
                self._first.note_draws(_held_by(item))
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        __tracebackhide__ = True
        if self._again:
            with self._again.recording():
                yield
            return None
        if not self._first:
            return (yield)
        with self._first.watching(_held_by(item)):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        # A unittest.TestCase keeps its exception to itself, and it is only here that pytest learns of it.
        report = yield
        if self._first and not self._again and call.when == "call":
            self._first.end(call.excinfo.value if call.excinfo and not report.skipped else None, not report.skipped)
        return report

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        try:
            records = [] if self._problem or self._is_worker else self._folder.read()
        except RunError as error:
            records, self._problem = [], None if terminalreporter.config.option.collectonly else str(error)
        if records or self._problem:
            terminalreporter.section("kernelscope")
            for line in wording.summary(records):
                terminalreporter.line(line)
            terminalreporter.line(
                self._problem or f"To look at them: kernelscope {command_lines.quote(str(self._folder.path))}"
            )

    def _run_again(self, item: pytest.Item, nextitem: pytest.Item | None, first: "FirstRun") -> None:
        """Sets the test's fixtures up anew, since the first run may have changed them."""
        try:
            from _pytest.runner import runtestprotocol

            from kernelscope.assertions.examination import Examination

            self._again = Examination(item.nodeid, first, self._folder, self._origin, self._budget, [str(item.path)])
            with self._again.leaving_no_trace(), warnings.catch_warnings(action="ignore"):
                runtestprotocol(item, log=False, nextitem=nextitem)
        except Exception as error:
            self._problem = self._problem or f"Kernelscope failed on {item.nodeid}, and has stopped: {error!r}"
        finally:
            self._again = None


def _held_by(item: pytest.Item) -> list[object]:
    """Returns where a test may keep a random generator of its own."""
    module = getattr(item, "module", None)
    return [*(vars(module).values() if module else ()), *(getattr(item, "funcargs", None) or {}).values()]
