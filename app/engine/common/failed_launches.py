"""Launches that raised. Code that catches the exception may fall back to PyTorch, and then no kernel was checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class FailedLaunches:
    errors: dict[str, Exception] = field(default_factory=dict)  # by kernel, for those that did not run later either
    last_raised: bool = False  # no kernel at all ran after the last of them


_noting: list[FailedLaunches] = []  # not a context variable: a backward pass runs on a thread of PyTorch's


@contextmanager
def noted() -> Iterator[FailedLaunches]:
    _noting.append(FailedLaunches())
    try:
        yield _noting[-1]
    finally:
        _noting.pop()


@contextmanager
def launching(kernel: str) -> Iterator[None]:
    """Surrounds one launch. A kernel that runs at a later try, as with another config, has not failed."""
    try:
        yield
    except Exception as error:
        for each in _noting:
            each.errors[kernel], each.last_raised = error, True
        raise
    for each in _noting:
        each.errors.pop(kernel, None)
        each.last_raised = False
