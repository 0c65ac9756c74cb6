"""Notices calls of `allclose`, which return their answer and so leave nothing in a traceback."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from kernelscope.assertions.recognition import Comparison, called_from

Listener = Callable[[Comparison, bool], None]
_listeners: list[Listener] = []


@contextmanager
def noticed(listener: Listener, only_failures: bool) -> Iterator[None]:
    """Tells the listener of each call, and whether it has passed."""
    _register()
    real = np.allclose

    @wraps(real)
    def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> bool:
        __tracebackhide__ = True
        return _told(lambda a, b: real(a, b, rtol, atol, equal_nan), a, b, atol, rtol)

    def listen(comparison: Comparison, passed: bool) -> None:
        if not (passed and only_failures):
            listener(comparison, passed)

    _listeners.append(listen)
    try:
        with patch.object(np, "allclose", allclose):
            yield
    finally:
        _listeners.remove(listen)


@cache
def _register() -> torch.library.Library:
    """Goes in below Python, so that `torch.allclose` stays the object that tests, subclasses and compilers know."""
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        for key in ("CPU", "CUDA"):
            library.impl("allclose", _allclose, key)
    return library


def _allclose(
    a: torch.Tensor, b: torch.Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> bool:
    __tracebackhide__ = True
    return _told(lambda a, b: bool(torch.isclose(a, b, rtol, atol, equal_nan).all()), a, b, atol, rtol)


def _told(is_close: Callable[[Any, Any], bool], a: Any, b: Any, atol: Any, rtol: Any) -> bool:
    __tracebackhide__ = True
    passed = is_close(a, b)
    with suppress(Exception):  # No failure of ours may change the answer.
        for listener in _listeners[-1:]:
            comparison = called_from(sys._getframe(), {"input": a, "other": b}, atol, rtol)
            comparison.again = lambda operands: is_close(*operands.values())
            listener(comparison, passed)
    return passed
