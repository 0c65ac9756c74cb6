"""Replaces attributes of a library for a while."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

_ABSENT = object()


class Hooks(ExitStack):
    """Puts every attribute back when the block ends."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        original = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if original is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, original)

    def wrap(self, owner: Any, name: str, hook: Callable[..., Any]) -> None:
        """Replaces a function by a hook, which is given the original before the arguments."""
        original = getattr(owner, name)
        self.set(owner, name, lambda *arguments, **named: hook(original, *arguments, **named))
