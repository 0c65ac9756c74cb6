"""Saves the shown run, and exports it: as a page, as CSV, as Markdown, or as an image of a plot."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QBuffer, QPoint, Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtWidgets import QApplication, QInputDialog, QMessageBox, QPlainTextEdit, QWidget

from kernelscope.gui.state.session import Session
from kernelscope.gui.widgets.dialogs import ask_for_path, open_dialog
from kernelscope.reporting import exports, tables
from kernelscope.reporting.changes import Result
from kernelscope.schema.errors import ErrorInfo
from kernelscope.storage.files import replacing
from kernelscope.storage.run_file import SUFFIX

_PNG_SCALE = 2  # Twice the screen's resolution stays sharp on a slide.


class Exporter:
    def __init__(self, parent: QWidget, session: Session, plot: Callable[[], QWidget | None]) -> None:
        self._parent, self._session, self._plot = parent, session, plot

    def ask_to_save(self) -> None:
        self._ask("Save the run", SUFFIX, f"Saved runs (*{SUFFIX})", self.save)

    def ask_for_page(self) -> None:
        self._ask("Export a page for a reviewer", ".html", "Web pages (*.html)", self.export)

    def ask_for_csv(self) -> None:
        self._ask("Export the metrics", ".csv", "CSV files (*.csv)", self.export)

    def ask_for_image(self, suffix: str) -> None:
        if self._plot():
            self._ask("Export the plot", suffix, f"Images (*{suffix})", self.export_plot)
        else:
            self._session.notified.emit("This tab has no plot.")

    def ask_for_notes(self) -> None:
        if (entry := self._session.shown) and (report := entry.report):

            def keep(text: str) -> None:
                entry.notes = text.strip()
                self._session.update_entry(entry, entry.report or report)

            dialog = QInputDialog(self._parent)
            dialog.setOption(QInputDialog.InputDialogOption.UsePlainTextEditForTextInput)
            dialog.setWindowTitle("Notes")
            dialog.setLabelText("Notes are saved with the run, and appear in its exported page:")
            dialog.setTextValue(entry.notes)
            for editor in dialog.findChildren(QPlainTextEdit):
                editor.setTabChangesFocus(True)
            dialog.textValueSelected.connect(keep)
            open_dialog(dialog)

    def save(self, path: str) -> None:
        if (entry := self._session.shown) and entry.report:
            self._write(path, partial(self._session.engines.save, entry.report, path, entry.notes))

    def export(self, path: str) -> None:
        session = self._session
        if (entry := session.shown) and entry.report:
            query = session.engines.query_run
            self._write(
                path, partial(exports.export, query, path, entry.report, entry.notes, self._before(), session.candidate)
            )

    def copy_markdown(self) -> None:
        if (entry := self._session.shown) and entry.report:
            text = tables.as_markdown(entry.report, entry.notes, self._before(), self._session.candidate)
            QApplication.clipboard().setText(text)
            self._session.notified.emit("Copied a summary in Markdown.")

    def export_plot(self, path: str) -> None:
        if plot := self._plot():
            data = _as_svg(plot) if Path(path).suffix.lower() == ".svg" else _as_png(plot)

            def write() -> None:
                with replacing(path) as file:
                    file.write(data)

            self._write(path, write)

    def _before(self) -> Result | None:
        before = self._session.pinned_result
        return before if before != self._session.result else None

    def _ask(self, title: str, suffix: str, name_filter: str, then: Callable[[str], None]) -> None:
        if report := self._session.report:
            ask_for_path(self._parent, title, Path(report.run.name).stem + suffix, name_filter, then)
        else:
            self._session.notified.emit("There is no result to save or export yet.")

    def _write(self, path: str, work: Callable[[], None]) -> None:
        async def write() -> None:
            result = await self._session.tasks.call(work)
            self._session.notified.emit(result.message if isinstance(result, ErrorInfo) else f"Wrote {path}.")
            if isinstance(result, ErrorInfo):  # The status bar is too easy to miss for a failed save.
                box = QMessageBox(QMessageBox.Icon.Warning, "Not written", result.message, parent=self._parent)
                box.setTextFormat(Qt.TextFormat.PlainText)
                open_dialog(box)

        self._session.notified.emit(f"Writing {path}…")
        self._session.tasks.start(write())


def _as_png(plot: QWidget) -> bytes:
    image = QImage(plot.size() * _PNG_SCALE, QImage.Format.Format_RGB32)
    image.setDevicePixelRatio(_PNG_SCALE)
    QWidget.render(plot, image)  # A graphics view's own `render` draws only its scene.
    image.save(data := QBuffer(), "PNG")  # type: ignore[call-overload]
    return bytes(data.data().data())


def _as_svg(plot: QWidget) -> bytes:
    from PySide6.QtSvg import QSvgGenerator

    drawing, data = QSvgGenerator(), QBuffer()
    drawing.setOutputDevice(data)
    drawing.setSize(plot.size())
    drawing.setViewBox(plot.rect())
    drawing.setResolution(plot.logicalDpiX())
    with QPainter(drawing) as painter:
        QWidget.render(plot, painter, QPoint())
    # A viewer would blur the cells into each other, and may not know the font by Qt's name for it.
    svg = re.sub(rb'font-family="([^"]*)"', rb'font-family="\1, sans-serif"', bytes(data.data().data()))
    return svg.replace(b"<image ", b'<image style="image-rendering: pixelated" ')
