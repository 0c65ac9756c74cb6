"""The time that one call may spend in an interpreter, for a back end that can foresee how long it will take."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_MARGIN = 1.2  # A forecast is rough, and a case that would have ended in time must not be refused.


class TooSlow(BaseException):
    """Ends a call that cannot finish in time. It is no Exception, so that the user's code does not swallow it."""

    def __init__(self, seconds: float, calls: int) -> None:
        super().__init__(seconds, calls)
        self.seconds, self.calls = seconds, calls  # what one call would take at least, and how many a verdict needs


class SeenEnough(BaseException):
    """Ends a call that was made only to find out whether it is too slow."""


@dataclass
class Budget:
    limit: float
    calls: int  # that must fit in the limit
    watched_for: float = math.inf  # seconds of interpreting, after which the call is ended
    spent: float = 0.0  # by this call's earlier launches
    _first_asked: float = math.inf

    def is_exceeded_by(self, seconds: float) -> bool:
        return self.calls * (self.spent + seconds) > _MARGIN * self.limit

    def end_if_due(self) -> None:
        self._first_asked = min(self._first_asked, now := time.monotonic())
        if now - self._first_asked > self.watched_for:
            raise SeenEnough


_budgets: list[Budget] = []  # not a context variable: a backward pass may run on a thread of PyTorch's


def current() -> Budget | None:
    return _budgets[-1] if _budgets and _budgets[-1].limit < math.inf else None


@contextmanager
def within(budget: Budget) -> Iterator[None]:
    _budgets.append(budget)
    try:
        yield
    finally:
        _budgets.pop()


@contextmanager
def only_once() -> Iterator[None]:
    """Leaves out of the forecast what later calls will not repeat."""
    budget = current() or Budget(math.inf, 1)
    spent = budget.spent
    try:
        yield
    finally:
        budget.spent = spent
