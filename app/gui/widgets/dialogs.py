"""Dialogs are opened, never exec'd: that would nest an event loop inside asyncio's."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QFileDialog, QWidget

from kernelscope.schema.errors import RunError
from kernelscope.schema.targets import TENSOR_SUFFIXES
from kernelscope.storage import files

_TENSORS = " ".join(f"*{suffix}" for suffix in TENSOR_SUFFIXES)
CODE, TENSORS, EITHER = (
    "Python files (*.py)",
    f"Saved tensors ({_TENSORS})",
    f"Kernels, runs and tensors (*.py *.ksrun {_TENSORS})",
)


def open_dialog(dialog: QDialog) -> None:
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.open()


def ask_for_path(parent: QWidget, title: str, name: str, kinds: str, then: Callable[[str], None]) -> None:
    """For a file to write. `name` is the one that is offered, and gives the usual suffix."""
    dialog = QFileDialog(parent, title, name, kinds)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(name.rpartition(".")[2])
    dialog.fileSelected.connect(then)
    open_dialog(dialog)


def write_text(path: str, text: str) -> str:
    """Returns what to tell the user."""
    try:
        files.write_text(path, text)
    except RunError as error:
        return str(error)
    return f"Wrote {path}."


def ask_for_files(
    parent: QWidget, title: str, kinds: str, then: Callable[[list[str]], None], many: bool = False
) -> None:
    dialog = QFileDialog(parent, title, filter=kinds)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFiles if many else QFileDialog.FileMode.ExistingFile)
    dialog.filesSelected.connect(then)
    open_dialog(dialog)
