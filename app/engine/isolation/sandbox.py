"""Confines what the user's code changes in the process to that code. It is no defence against hostile code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kernelscope.engine.isolation import leftovers, monkeypatches
from kernelscope.engine.isolation.imports import following_imports
from kernelscope.engine.isolation.monkeypatches import Monkeypatch
from kernelscope.engine.isolation.settings import SETTINGS, Setting, noting_config_writes

# A search for monkeypatches takes longer than a small call. Code that has made none while it was constructed and called
# twice is no longer searched after each call, but only once, when its case ends.
_SEARCHED_ENTRIES = 3


@dataclass
class Sandbox:
    """The changes that one file or implementation has made. They are in force only while its code runs."""

    settings: dict[Setting, Any] = field(default_factory=dict)
    patches: list[Monkeypatch] = field(default_factory=list)
    unsupported: set[str] = field(default_factory=set)  # sentences on what it did that could not be kept for it
    searches_left: int = _SEARCHED_ENTRIES  # for monkeypatches, one after each entry
    _entered: bool = False

    def copy(self) -> "Sandbox":
        return Sandbox(dict(self.settings), list(self.patches), set(self.unsupported))

    def without_overrides(self) -> "Sandbox":
        """Returns a copy for the reference, in which libraries compute what they are meant to."""
        settings = {setting: value for setting, value in self.settings.items() if not setting.overrides}
        return Sandbox(settings, [each for each in self.patches if not each.overrides])

    def overrides(self) -> list[str]:
        settings = [setting.name for setting in self.settings if setting.overrides]
        return sorted([*settings, *(str(each) for each in self.patches if each.overrides)])

    @contextmanager
    def entered(self) -> Iterator[None]:
        if self._entered:
            yield
            return
        before = {setting: setting.read() for setting in (*SETTINGS, *self.settings)}
        self._entered = True
        try:
            for setting, value in self.settings.items():
                setting.write(value)
            monkeypatches.apply(self.patches)
            with leftovers.watching(self.unsupported), noting_config_writes(before), following_imports():
                yield
        finally:
            self._entered = False
            if self.patches or self.searches_left:
                self.patches, self.searches_left = monkeypatches.undo(), max(0, self.searches_left - 1)
            self.settings = {setting: value for setting in before if (value := setting.read()) != before[setting]}
            for setting in self.settings:
                setting.write(before[setting])
