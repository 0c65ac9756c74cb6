"""Chooses among a run's candidates, each with its verdict."""

from PySide6.QtWidgets import QPushButton, QWidget

from kernelscope.gui.state.session import Session
from kernelscope.gui.widgets.basic import Dropdown, button, clear, row
from kernelscope.reporting.wording import MARKS

_MAX_BUTTONS = 4


class CandidateButtons(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._row = session, row()
        self.buttons: dict[str, QPushButton] = {}
        self.setLayout(self._row)
        session.shown_changed.connect(self._refresh)

    def _refresh(self) -> None:
        session = self._session
        judgements = session.report.judgements if session.report else ()
        names = {each.candidate: f"{MARKS[each.verdict]} {each.candidate}" for each in judgements}
        if len(names) > _MAX_BUTTONS or list(names) != list(self.buttons) or not names:
            clear(self._row)
            self.buttons = {}
            if len(names) > _MAX_BUTTONS:
                choice = Dropdown("The candidate that is shown")
                choice.set_options(names, session.candidate)
                choice.activated.connect(lambda: session.choose_candidate(choice.value))
                self._row.addWidget(choice)
                return
            for name in names:
                added = self.buttons[name] = button("", "Show this candidate (C)")
                added.setCheckable(True)
                added.clicked.connect(lambda _, name=name: session.choose_candidate(name))
                self._row.addWidget(added)
        for name, each in self.buttons.items():
            each.setText(names[name].replace("&", "&&"))
            each.setChecked(name == session.candidate)
            each.setVisible(len(names) > 1)
