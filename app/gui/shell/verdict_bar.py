"""Shows the verdict and its cause above the tabs, with the Run and Stop buttons."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QPushButton, QSizePolicy, QToolButton, QWidget

from kernelscope.gui.state.fixes import Fixes
from kernelscope.gui.state.session import Session
from kernelscope.gui.widgets.basic import Dropdown, button, clear, column, label, row
from kernelscope.reporting import wording
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting

_MAX_BUTTONS = 4
_MAX_WARNINGS, _MAX_NOTE_LENGTH = 2, 240


class VerdictBar(QWidget):
    show_requested = Signal()
    line_requested = Signal()
    fix_requested = Signal()

    def __init__(self, session: Session, fixes: Fixes, theme: Theme, run: QAction, stop: QAction) -> None:
        super().__init__()
        self._session, self._fixes, self._theme = session, fixes, theme
        self.badge, self.title, self.sentence = label(), label(), label(wrap=True)
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.cause = label(wrap=True)
        for text in (self.sentence, self.cause):
            text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
            text.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        for widget, scale, bold in (
            (self.badge, 1.5, True),
            (self.title, 1.15, True),
            (self.sentence, 1.2, False),
            (self.cause, 1.1, True),
        ):
            font = widget.font()
            font.setPointSizeF(font.pointSizeF() * scale)
            font.setBold(bold)
            widget.setFont(font)
        self.show_me = button("Show me", "Zoom to where it is wrong (S)")
        self.show_me.clicked.connect(self.show_requested)
        self.show_line = button("Show the line", "The first suspect, with the values inside the kernel")
        self.show_fix = button("Show the fix", "The diff, and what it was proven on")
        self.undo_fix = button("Undo the fix", "Put the file back as it was, and run it again")
        self.show_line.clicked.connect(self.line_requested)
        self.show_fix.clicked.connect(self.fix_requested)
        self.undo_fix.clicked.connect(fixes.undo)
        self._candidates = row()
        self.candidate_buttons: dict[str, QPushButton] = {}
        self.run_button, self.stop_button = _button_for(run), _button_for(stop)
        top = row(self.badge, self.title, self._candidates, self.run_button, self.stop_button, grow=self.title)
        top.setSpacing(8)
        self.outdated, self.warnings, self.notes = label(wrap=True), label(wrap=True), label(wrap=True)
        # A font or a style sheet of their own keeps these from following the application's font.
        self.own_fonts: tuple[QWidget, ...] = self.badge, self.title, self.sentence, self.cause, self.run_button
        steps = column(row(self.show_me, self.show_line), self.show_fix, self.undo_fix)
        self.setLayout(
            column(self.outdated, top, row(column(self.sentence, self.cause), steps), self.warnings, self.notes)
        )
        session.shown_changed.connect(self._refresh)
        session.busy_changed.connect(self._refresh)
        self._refresh()

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        self._refresh()

    def _refresh(self) -> None:
        session, theme = self._session, self._theme
        entry, judgement = session.shown, session.judgement
        self.show_me.setVisible(bool(judgement and judgement.verdict == "fail" and judgement.checks))
        self.badge.setVisible(entry is not None)
        _style(
            self.run_button,
            f"QToolButton:enabled {{background: {theme.accent}; color: {theme.base}; border-radius: 3px;}}",
        )
        self._list_candidates()
        self._show_cause()
        self._show_warnings()
        if entry is None:
            self.title.setText("Running…" if session.busy else "Not run yet")
            self.sentence.setText("" if session.busy else "Set up the case on the left, then press Run.")
            return
        verdict = judgement.verdict if judgement else "error"
        self.badge.setText(f"{wording.MARKS[verdict]} {verdict.upper()}")
        _style(
            self.badge,
            f"background: {theme.verdicts[verdict]}; color: {theme.base}; border-radius: 4px; padding: 2px 10px;",
        )
        device = wording.device(entry.report.run.environment) if entry.report else None
        device = f"{device} on {entry.case.host}" if device and entry.case.host else device
        self.title.setText(" · ".join(filter(None, (entry.name, session.candidate, entry.dtype, device))))
        sentence = session.error.message if session.error else judgement.summary if judgement else ""
        if entry.report and entry.report.choice and not session.error:
            sentence = f"Under {formatting.choice(entry.report.choice)}: {sentence}"
        self.sentence.setText(sentence)

    def _show_cause(self) -> None:
        judgement = self._session.judgement
        first = next(iter(self._session.findings), None)
        self.cause.setText(wording.finding_headline(first, judgement.summary) if first and judgement else "")
        found = self._session.localisation
        if found.suspects and not (first and first.confirmed):  # A line says more than a guess from the values does.
            self.cause.setText(wording.suspect_headline(found))
        self.show_line.setVisible(bool(found.suspects))
        self.show_fix.setVisible(found.fix is not None)
        self.undo_fix.setVisible(self._fixes.can_undo and not found.fix)
        self.undo_fix.setEnabled(not self._session.busy)
        self.cause.setVisible(bool(self.cause.text()))
        # Two lines are reserved, so that the plots below hold still while the tolerance moves.
        self.sentence.setMinimumHeight((1 if self.cause.text() else 2) * self.sentence.fontMetrics().lineSpacing())

    def _show_warnings(self) -> None:
        error, judgement, amber = self._session.outdated_by, self._session.judgement, self._theme.verdicts["error"]
        self.outdated.setText(f"{error}\nThe result below is from before that." if error else "")
        _style(self.outdated, f"border: 2px solid {amber}; border-radius: 4px; padding: 4px;")
        entry, report = self._session.shown, self._session.report
        warnings = [
            *filter(None, [report and formatting.excerpt_note(report.run)]),
            *(judgement.warnings if judgement else ()),
        ]
        first = entry.notes.partition("\n")[0][:_MAX_NOTE_LENGTH] if entry else ""
        if entry and first and first != entry.notes:
            first += "…"
        self.notes.setText(f"Notes: {first}" if first else "")
        more = [f"… and {len(warnings) - _MAX_WARNINGS} more, under Metrics."] if len(warnings) > _MAX_WARNINGS else []
        self.warnings.setText("\n".join([*(f"⚠ {each}" for each in warnings[:_MAX_WARNINGS]), *more]))
        _style(self.warnings, f"color: {amber};")
        for widget in (self.outdated, self.warnings, self.notes):
            widget.setVisible(bool(widget.text()))

    def _list_candidates(self) -> None:
        report = self._session.report
        names = {
            each.candidate: f"{wording.MARKS[each.verdict]} {each.candidate}"
            for each in (report.judgements if report else ())
        }
        if len(names) > _MAX_BUTTONS or list(names) != list(self.candidate_buttons):
            clear(self._candidates)
            self.candidate_buttons = {}
            if len(names) > _MAX_BUTTONS:
                choice = Dropdown("The candidate that is shown")
                choice.set_options(names, self._session.candidate)
                choice.activated.connect(lambda: self._session.choose_candidate(choice.value))
                self._candidates.addWidget(choice)
                return
            for name in names:
                candidate_button = self.candidate_buttons[name] = button("", "Show this candidate (C)")
                candidate_button.setCheckable(True)
                candidate_button.clicked.connect(lambda _, name=name: self._session.choose_candidate(name))
                self._candidates.addWidget(candidate_button)
        for name, candidate_button in self.candidate_buttons.items():
            candidate_button.setText(names[name].replace("&", "&&"))
            candidate_button.setChecked(name == self._session.candidate)
            candidate_button.setVisible(len(names) > 1)


def _style(widget: QWidget, sheet: str) -> None:
    """Sets a style sheet only if it differs, since setting one lays the whole window out again."""
    if widget.styleSheet() != sheet:
        widget.setStyleSheet(sheet)


def _button_for(action: QAction) -> QToolButton:
    widget = QToolButton()
    widget.setDefaultAction(action)
    widget.setMinimumSize(7 * widget.fontMetrics().averageCharWidth() + 16, widget.fontMetrics().height() + 12)
    return widget
