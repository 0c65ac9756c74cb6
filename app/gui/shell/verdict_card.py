"""The card above the tabs says whether the kernel is wrong, where and why, and offers the next step."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QAction, QResizeEvent
from PySide6.QtWidgets import QGridLayout, QToolButton, QWidget

from kernelscope.gui.shell.candidate_buttons import CandidateButtons
from kernelscope.gui.shell.verdict_details import VerdictDetails
from kernelscope.gui.state.fixes import Fixes
from kernelscope.gui.state.session import Session
from kernelscope.gui.widgets.basic import DIM, button, column, label, row
from kernelscope.gui.widgets.clamped_label import ClampedLabel
from kernelscope.reporting import qualifiers, wording
from kernelscope.reporting.answers import Answers, answers
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting

_LINES = 6  # of text beneath the title, whatever there is to say
_SEARCHING = "Looking for the cause…"


class VerdictCard(QWidget):
    show_requested = Signal()
    line_requested = Signal()
    fix_requested = Signal()
    hunt_requested = Signal()

    def __init__(self, session: Session, fixes: Fixes, theme: Theme, run: QAction, stop: QAction) -> None:
        super().__init__()
        self._session, self._fixes, self._theme = session, fixes, theme
        self._is_searching = False
        self.badge, self.title = label(), ClampedLabel()
        self.sentence, self.where, self.cause, self.line, self.notice = (ClampedLabel() for _ in range(5))
        for widget, scale in ((self.badge, 1.4), (self.title, 1.1), (self.sentence, 1.0)):
            font = widget.font()
            font.setPointSizeF(font.pointSizeF() * scale)
            font.setBold(True)
            widget.setFont(font)
        self.show_where = button("Show where", "Zoom the heatmap to where it is wrong (S)")
        self.show_line = button("Show the line", "The first suspect, with the values inside the kernel")
        self.show_fix = button("Show the fix", "The diff, and what it was proven on")
        self.undo_fix = button("Undo the fix", "Put the file back as it was, and run it again")
        self.hunt = button("Try other sizes", "Look for sizes, values and layouts at which it fails (Ctrl+H)")
        self.more, self.details = (
            button("Details", "The whole verdict, its ratios and its rule"),
            VerdictDetails(session, self),
        )
        self.candidates = CandidateButtons(session)
        self.run_button, self.stop_button = _button_for(run), _button_for(stop)
        # A font or a style sheet of their own keeps these from following the application's font.
        self.own_fonts: tuple[QWidget, ...] = self.badge, self.title, self.sentence, self.notice, self.run_button
        self._lay_out()
        self.show_where.clicked.connect(self.show_requested)
        self.show_line.clicked.connect(self.line_requested)
        self.show_fix.clicked.connect(self.fix_requested)
        self.hunt.clicked.connect(self.hunt_requested)
        self.undo_fix.clicked.connect(fixes.undo)
        self.more.clicked.connect(self.details.open)
        session.shown_changed.connect(self._refresh)
        session.busy_changed.connect(self._refresh)
        self._refresh()

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        self._refresh()

    def set_searching(self, is_searching: bool) -> None:
        if is_searching != self._is_searching:
            self._is_searching = is_searching
            self._refresh()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._show_answers()

    def _lay_out(self) -> None:
        buttons = self.candidates, self.more, self.run_button, self.stop_button
        self._top, self._body = QWidget(), QWidget()
        self._top.setLayout(row(self.badge, self.title, *buttons, grow=self.title))
        self._names = {self.where: label("Where", DIM), self.cause: label("Why", DIM), self.line: label("Line", DIM)}
        grid = QGridLayout()
        grid.setVerticalSpacing(1)
        grid.addWidget(self.sentence, 0, 0, 1, 2)
        for place, (text, name) in enumerate(self._names.items(), 1):
            grid.addWidget(name, place, 0, Qt.AlignmentFlag.AlignTop)
            grid.addWidget(text, place, 1)
        grid.addWidget(self.notice, 4, 0, 1, 2)
        grid.setRowStretch(5, 1)
        grid.setColumnStretch(1, 1)
        steps = column(self.show_where, self.show_line, self.show_fix, self.undo_fix, self.hunt, None)
        steps.setSpacing(2)
        self._body.setLayout(body := row(steps))
        body.insertLayout(0, grid, 1)
        self.setLayout(column(self._top, self._body))

    def _refresh(self) -> None:
        session, theme, metrics = self._session, self._theme, self.fontMetrics()
        self._top.setFixedHeight(self.badge.fontMetrics().height() + 8)
        self._body.setFixedHeight(_LINES * metrics.lineSpacing() + 14)
        accent = f"background: {theme.accent}; color: {theme.base}; border-radius: 3px;"
        _style(self.run_button, f"QToolButton:enabled {{{accent}}}")
        for widget in (self.badge, self.more):
            widget.setVisible(session.shown is not None)
        self._show_title()
        self._show_answers()
        self._show_steps()

    def _show_title(self) -> None:
        session, theme = self._session, self._theme
        if (entry := session.shown) is None:
            self.title.show_text("Running…" if session.busy else "Not run yet")
            return
        verdict = session.judgement.verdict if session.judgement else "error"
        report, judgement = entry.report, session.judgement
        note, default_fails = qualifiers.of_any_verdict(report, judgement) if report and judgement else ("", False)
        note = note.replace(qualifiers.DEFAULT_FOR_REST, "")  # It would push the kernel's name out of the heading.
        swept = ""
        if session.sweep and report and judgement and verdict == "pass":
            swept = session.sweep.note(report, judgement.candidate)
        # A pass that only the user's own limit gives, or only this case, must not look like any other.
        colour = theme.verdicts["error" if default_fails or swept else verdict]
        self.badge.setText(f"{wording.MARKS[verdict]} {verdict.upper()}")
        _style(self.badge, f"background: {colour}; color: {theme.base}; border-radius: 4px; padding: 2px 10px;")
        device = wording.device(entry.report.run.environment) if entry.report else None
        device = f"{device} on {entry.case.host}" if device and entry.case.host else device
        dtypes = wording.input_dtypes(report.run) if report else None
        self.title.show_text(" · ".join(filter(None, (swept, note, entry.name, session.candidate, dtypes, device))))

    def _show_answers(self) -> None:
        session = self._session
        report, judgement = session.report, session.judgement
        if session.error:
            found = Answers(session.error.message)
        elif report and judgement:
            found = answers(report, judgement)
        else:
            found = Answers("" if session.busy else "Open a kernel or choose one on the left, then press Run.")
        if self._is_searching and found.where and not found.line:
            found = found._replace(line=_SEARCHING)
        notices = self._notices()
        texts = {self.sentence: found.sentence, self.notice: "   ".join(notices), self.cause: found.why}
        self._share_lines(texts | {self.where: found.where, self.line: found.line})
        is_warning = any(each.startswith("⚠") for each in notices)
        _style(self.notice, f"color: {self._theme.verdicts['error'] if is_warning else self._theme.dim};")

    def _share_lines(self, texts: dict[ClampedLabel, str]) -> None:
        """Gives each text a line, and the spare lines in turn to those that need more."""
        width = self.width() - self.hunt.sizeHint().width() - 12
        indent = self._names[self.where].sizeHint().width() + 8
        needed = {each: each.lines_for(text, width - indent * (each in self._names)) for each, text in texts.items()}
        lines = {each: min(1, count) for each, count in needed.items()}
        for each in [*texts] * _LINES:
            lines[each] += lines[each] < needed[each] and sum(lines.values()) < _LINES
        for each, text in texts.items():
            each.show_text(text, max(1, lines[each]))
            for widget in (each, self._names.get(each, each)):
                widget.setVisible(bool(text))

    def _notices(self) -> list[str]:
        session = self._session
        warnings = [
            session.outdated_by and f"This result is from before an error: {session.outdated_by}",
            session.report and formatting.excerpt_note(session.report.run),
            *(session.judgement.warnings if session.judgement else ()),
        ]
        notes = [f"Notes: {session.shown.notes}"] if session.shown and session.shown.notes else []
        return [*(f"⚠ {each}" for each in warnings if each), *notes]

    def _show_steps(self) -> None:
        """Shows the buttons for what the user can do next."""
        session, found = self._session, self._session.localisation
        verdict = session.judgement.verdict if session.judgement and session.judgement.checks else None
        offered = {
            self.show_where: verdict == "fail",
            self.show_line: bool(found.suspects),
            self.show_fix: found.fix is not None,
            self.undo_fix: self._fixes.can_undo and not found.fix,
            self.hunt: verdict in ("pass", "unsure") and bool(session.op and session.op.sizes),
        }
        for widget in (self.undo_fix, self.hunt):
            widget.setEnabled(not session.busy)
        # The step that leads furthest is the default button, which the style highlights.
        furthest = next((each for each in (self.show_fix, self.show_line, self.show_where) if offered[each]), None)
        for widget, is_offered in offered.items():
            widget.setVisible(is_offered)
            widget.setDefault(widget is furthest)


def _style(widget: QWidget, sheet: str) -> None:
    """Sets a style sheet only if it differs, since setting one lays the whole window out again."""
    if widget.styleSheet() != sheet:
        widget.setStyleSheet(sheet)


def _button_for(action: QAction) -> QToolButton:
    widget = QToolButton()
    widget.setDefaultAction(action)
    widget.setMinimumSize(7 * widget.fontMetrics().averageCharWidth() + 16, widget.fontMetrics().height() + 12)
    return widget
