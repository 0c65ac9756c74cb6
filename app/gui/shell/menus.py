"""Builds the menus, and with them every shortcut."""

import sys
from collections.abc import Callable
from functools import partial
from html import escape
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QApplication, QInputDialog, QMenu, QMessageBox

from kernelscope.gui.shell.workers_dialog import WorkersDialog
from kernelscope.gui.views.source.editor import ask_for_editor
from kernelscope.gui.widgets.dialogs import open_dialog
from kernelscope.gui.widgets.theme import THEMES
from kernelscope.reporting.code_export import command
from kernelscope.schema.targets import short
from kernelscope.schema.version import VERSION

if TYPE_CHECKING:
    from kernelscope.gui.shell.window import MainWindow

# On macOS Qt's "Ctrl" is Command, with which H hides the program, and its "Meta" is the Control key.
_HUNT_KEYS = "Meta+H" if sys.platform == "darwin" else "Ctrl+H"
_MOUSE = (
    ("Scroll", "Zoom; over an axis, along that axis only"),
    ("Drag", "Pan"),
    ("Arrows", "In the heatmap, to the next element; with Shift, by ten"),
    ("Click", "Keep an element in the panel; in Drift, open that step"),
    ("Double click", "Zoom out; on a kernel, run it"),
)


def build(window: "MainWindow") -> None:
    results, heatmap, preferences = window.results, window.results.heatmap, window.settings.preferences
    menu = window.menuBar().addMenu("&File")
    _add(menu, "&Open…", window.ask_for_files, "Ctrl+O")
    recent = menu.addMenu("Open &recent")
    recent.aboutToShow.connect(partial(_list_recent, window, recent))
    menu.addSeparator()
    _add(menu, "&Save the run…", window.exporter.ask_to_save, "Ctrl+S")
    _add(menu, "&Notes…", window.exporter.ask_for_notes, "Ctrl+N")
    _add(menu, "Run the saved case &again…", partial(_run_saved, window))
    export = menu.addMenu("E&xport")
    _add(export, "A &page for a reviewer…", window.exporter.ask_for_page, "Ctrl+E")
    _add(export, "A &test…", window.results.tolerance.ask_for_test_path)
    _add(export, "The metrics as &CSV…", window.exporter.ask_for_csv)
    for kind in ("PNG", "SVG"):
        _add(export, f"This plot as {kind[0]}&{kind[1:]}…", partial(window.exporter.ask_for_image, f".{kind.lower()}"))
    _add(menu, "Copy a summary in &Markdown", window.exporter.copy_markdown, "Ctrl+Shift+M")
    _add(menu, "&Copy this run as a command", partial(_copy_command, window), "Ctrl+Shift+C")
    _add(menu, "Choose the &editor…", partial(ask_for_editor, window, preferences))
    menu.addSeparator()
    _add(menu, "&Quit", window.close, "Ctrl+Q")

    menu = window.menuBar().addMenu("&Run")
    menu.addActions([window.run_action, window.stop_action])
    _add(menu, "S&uite", window.show_suite, "Ctrl+U")
    live = _add(menu, "Run again when a file is sa&ved", lambda: setattr(preferences, "live", live.isChecked()))
    live.setCheckable(True)
    live.setChecked(preferences.live)
    _add(menu, "&Hunt for failing cases", results.hunt, _HUNT_KEYS)
    _add(menu, "&Workers…", lambda: open_dialog(WorkersDialog(window, window.session)))
    _add(menu, "Time &limit…", partial(_ask_for_seconds, window, "timeout", "Stop a run after", 1))
    _add(
        menu,
        "Time for e&xperiments…",
        partial(_ask_for_seconds, window, "experiment_budget", "Look for a cause for at most", 0),
    )
    _add(menu, "Reset the &tolerance", results.tolerance_bar.use_default_rule, "Ctrl+Shift+T")
    menu.addSeparator()
    _add(menu, "&Find a kernel", window.find_kernel, "Ctrl+F")
    _add(menu, "&Earlier run", partial(window.step_history, -1), "Alt+Left")
    _add(menu, "L&ater run", partial(window.step_history, 1), "Alt+Right")
    _add(menu, "&Pin this run, to compare", window.session.pin, "P")
    _add(menu, "Next &candidate", window.session.next_candidate, "C")

    menu = window.menuBar().addMenu("&Heatmap")
    _add(menu, "&Flip between reference and candidate", heatmap.controls.flip, "F")
    _add(menu, "Next kind of &error", heatmap.controls.next_error, "E")
    _add(menu, "&Log or linear scale", heatmap.controls.log.click, "L")
    menu.addSeparator()
    _add(menu, "Show the &tiles", heatmap.controls.tiles.click, "T")
    _add(menu, "&Show where it is wrong", results.show_cause, "S")
    _add(menu, "Go to the &worst element", results.show_worst, "W")
    _add(menu, "Zoom &in", partial(heatmap.plot.zoom, 2), "+", "=")
    _add(menu, "Zoom &out", partial(heatmap.plot.zoom, 0.5), "-")
    _add(menu, "Fit", results.fit, "0")

    menu = window.menuBar().addMenu("&View")
    for number, view in enumerate(results.views.values(), 1):
        keys = [f"Ctrl+{number}"] if number <= 9 else []
        _add(menu, view.title, partial(results.go_to, view), *keys)
    menu.addSeparator()
    menu.addActions([dock.toggleViewAction() for dock in window.docks.values()])
    _add(menu, "&Reset the layout", window.reset_layout)
    menu.addAction(window.presentation.action)
    menu.addSeparator()
    themes = QActionGroup(window)
    for name in THEMES:
        action = themes.addAction(_add(menu, f"{name.title()} theme", partial(window.set_theme, name)))
        action.setCheckable(True)
        action.setChecked(name == preferences.theme)

    menu = window.menuBar().addMenu("Hel&p")
    _add(menu, "&Shortcuts", partial(_show_shortcuts, window), "F1")
    _add(menu, "&About", partial(_show_about, window))


def _add(menu: QMenu, text: str, slot: Callable[[], object], *keys: str) -> QAction:
    action = menu.addAction(text)
    action.setShortcuts([QKeySequence(key) for key in keys])
    action.triggered.connect(lambda: slot())
    return action


def _list_recent(window: "MainWindow", menu: QMenu) -> None:
    menu.clear()
    for case in window.settings.preferences.recent:
        text = " + ".join([case.target, *(short(name) for name in case.candidates)])
        _add(menu, text.replace("&", "&&"), partial(window.loader.open, case))
    if menu.isEmpty():
        menu.addAction("No files yet").setEnabled(False)


def _run_saved(window: "MainWindow") -> None:
    report = window.session.report
    if not (report and report.run.file) or report.run.scripted:
        window.statusBar().showMessage("That needs a saved run of a built-in kernel, or of a file.")
        return
    # The case runs on the form's device, because a host that the file names could be any command.
    case = report.run.case.at(window.form.place)
    text = f"This runs the kernel's code as it is now on this machine, with your rights:\n\n{command(case, None)}"
    buttons = QMessageBox.StandardButton.Ok | QMessageBox.StandardButton.Cancel
    box = QMessageBox(QMessageBox.Icon.Question, "Run it again?", text, buttons, window)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.accepted.connect(partial(window.loader.open, case))
    open_dialog(box)


def _ask_for_seconds(window: "MainWindow", setting: str, prompt: str, minimum: int) -> None:
    dialog = QInputDialog(window)
    dialog.setLabelText(f"{prompt} this many seconds:")
    dialog.setWindowTitle("Time limit")
    dialog.setIntRange(minimum, 86_400)
    dialog.setIntValue(round(getattr(window.session, setting)))
    dialog.intValueSelected.connect(lambda seconds: setattr(window.session, setting, float(seconds)))
    open_dialog(dialog)


def _copy_command(window: "MainWindow") -> None:
    if report := window.session.report:
        QApplication.clipboard().setText(command(report.run.case, report.choice))
        window.statusBar().showMessage("Copied the command.", 4000)


def _show_shortcuts(window: "MainWindow") -> None:
    actions = [action for menu in window.menuBar().findChildren(QMenu) for action in menu.actions()]
    keys = [(action.shortcut().toString(), action.iconText()) for action in actions if action.shortcuts()]
    rows = "".join(
        f"<tr><td><b>{escape(key)}</b>&nbsp;&nbsp;</td><td>{text}</td></tr>" for key, text in (*keys, *_MOUSE)
    )
    open_dialog(QMessageBox(QMessageBox.Icon.NoIcon, "Shortcuts", f"<table>{rows}</table>", parent=window))


def _show_about(window: "MainWindow") -> None:
    machine = window.session.machine
    versions = {"Kernelscope": VERSION} | (machine.versions if machine else {})
    text = "\n".join(f"{name} {version}" for name, version in versions.items())
    open_dialog(QMessageBox(QMessageBox.Icon.NoIcon, "About", text, parent=window))
