"""Opens a line in the user's editor."""

import threading
from collections.abc import Callable
from subprocess import DEVNULL

from PySide6.QtWidgets import QInputDialog, QWidget

from kernelscope.gui.state.settings import Preferences
from kernelscope.gui.widgets.dialogs import open_dialog
from kernelscope.schema import command_lines
from kernelscope.worker import process_groups

_EXAMPLE = "code --goto {file}:{line}"


def ask_for_editor(
    parent: QWidget, preferences: Preferences, then: Callable[[], None] = lambda: None, why: str = ""
) -> None:
    def keep(command: str) -> None:
        preferences.editor = command.strip()
        if preferences.editor:
            then()

    dialog = QInputDialog(parent)
    dialog.setWindowTitle("Editor")
    dialog.setLabelText(f"{why}The command that opens {{file}} at {{line}}:")
    dialog.setTextValue(preferences.editor or _EXAMPLE)
    dialog.textValueSelected.connect(keep)
    open_dialog(dialog)


def open_in_editor(parent: QWidget, preferences: Preferences, file: str, line: int) -> None:
    """Starts the editor without a shell, so that a path stays one argument whatever is in it."""
    command = preferences.editor if "{file}" in preferences.editor else preferences.editor + " {file}"
    try:
        words = command_lines.split(command)
    except ValueError:
        words = []
    words = [word.replace("{line}", str(line)).replace("{file}", file) for word in words]
    if not (preferences.editor and words and _start(words)):
        why = "That command did not start.\n" if preferences.editor else ""
        ask_for_editor(parent, preferences, lambda: open_in_editor(parent, preferences, file, line), why)


def _start(words: list[str]) -> bool:
    try:
        editor = process_groups.start(words, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
    except OSError:
        return False
    threading.Thread(target=editor.wait, daemon=True).start()  # Otherwise it would stay as a zombie.
    return True
