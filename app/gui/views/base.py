"""Defines the interface between the shell and a view."""

from dataclasses import dataclass
from typing import ClassVar

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from kernelscope.gui.form.case_form import CaseForm
from kernelscope.gui.state.diagnosis import DiagnosisRunner
from kernelscope.gui.state.fixes import Fixes
from kernelscope.gui.state.models import ModelRuns
from kernelscope.gui.state.provenance import Provenance
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.settings import Preferences
from kernelscope.reporting.colours import LIGHT, Theme


@dataclass(frozen=True)
class ViewContext:
    """Holds the parts of the window that a view may use."""

    session: Session
    form: CaseForm
    preferences: Preferences
    diagnosis_runner: DiagnosisRunner
    provenance: Provenance
    fixes: Fixes
    model_runs: ModelRuns


class View(QWidget):
    """A view is one tab. Subclass it, set `title`, override `refresh`, and list it in `registry.VIEWS`.

    Its keyboard shortcut gives the focus to its focus proxy, if it sets one.
    """

    title: ClassVar[str]  # the name of the tab and of its menu entry
    needs_result: ClassVar[bool] = True  # whether the tab is hidden while there is no result

    output_chosen = Signal(str)

    def __init__(self, context: ViewContext) -> None:
        super().__init__()
        self.session = context.session
        self.theme = LIGHT  # The shell calls `set_theme` before it shows the view.
        self.followed = ""  # the output that all views show
        self.session.shown_changed.connect(self.refresh)

    @property
    def is_offered(self) -> bool:
        """Returns whether the shown run has anything for this view. Its tab is hidden if not."""
        return True

    def refresh(self) -> None:
        """Redraws the view when its tab opens, or the shown run or the theme changes.

        It is also called while the tab is hidden and while there is no result.
        """

    def follow_output(self, output: str) -> None:
        self.followed = output
        self.refresh()

    def set_theme(self, theme: Theme) -> None:
        """Stores the theme and redraws. A view with plots overrides it to pass the theme on to them."""
        self.theme = theme
        self.refresh()

    def fit(self) -> bool:
        """Zooms the view's plots out, and returns whether it has any that zoom."""
        return False

    def plot_to_export(self) -> QWidget | None:
        """Returns the widget that the File menu exports as PNG or SVG."""
        return None

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()
