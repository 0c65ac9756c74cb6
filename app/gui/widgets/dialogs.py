"""Opens dialogs, and asks for files. No dialog uses `exec`, which would nest an event loop inside asyncio's."""

import re
from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QFileDialog, QWidget

from kernelscope.schema.errors import RunError
from kernelscope.schema.targets import TENSOR_SUFFIXES
from kernelscope.storage import files

_TENSORS = " ".join(f"*{suffix}" for suffix in TENSOR_SUFFIXES)
_NOT_IN_FILE_NAMES = re.compile(r'[<>:"/\\|?*]')  # on Windows, to which a file may also be sent
FROM_FILE = "from a file…"  # the entry of a drop-down that opens a file dialog
CODE = "Python files (*.py)"
TENSORS = f"Saved tensors ({_TENSORS})"
OPENABLE = f"Kernels, runs and tensors (*.py *.ksrun assertions.jsonl {_TENSORS})"


def open_dialog(dialog: QDialog) -> None:
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.open()


def ask_for_path(parent: QWidget, title: str, name: str, name_filter: str, then: Callable[[str], None]) -> None:
    """Asks where to write a file. `name` is the suggested name, and gives the default suffix."""
    dialog = QFileDialog(parent, title, _NOT_IN_FILE_NAMES.sub("_", name), name_filter)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(name.rpartition(".")[2])
    dialog.fileSelected.connect(then)
    open_dialog(dialog)


def write_text(path: str, text: str) -> str:
    """Writes the file, and returns a message for the status bar."""
    try:
        files.write_text(path, text)
    except RunError as error:
        return str(error)
    return f"Wrote {path}."


def ask_for_files(
    parent: QWidget, title: str, name_filter: str, then: Callable[[list[str]], None], many: bool = False
) -> None:
    dialog = QFileDialog(parent, title, filter=name_filter)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFiles if many else QFileDialog.FileMode.ExistingFile)
    dialog.filesSelected.connect(then)
    open_dialog(dialog)
