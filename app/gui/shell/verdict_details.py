"""All that the verdict card cuts or leaves out: the whole sentences, the ratios and the rules."""

from html import escape

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTextBrowser, QWidget

from kernelscope.gui.state.session import Session
from kernelscope.gui.widgets.rich_text import with_code
from kernelscope.reporting import wording
from kernelscope.reporting.answers import answers
from kernelscope.schema import formatting

_MOST_OUTPUTS = 12


class VerdictDetails(QTextBrowser):
    def __init__(self, session: Session, card: QWidget) -> None:
        super().__init__(card)
        self._session, self._card = session, card
        self.setWindowFlags(Qt.WindowType.Popup)
        self.document().setDocumentMargin(10)

    def open(self) -> None:
        self.setHtml(self._page())
        self.document().setTextWidth(self._card.width() - 20)
        height = min(int(self.document().size().height()) + 8, self._card.window().height() * 2 // 3)
        self.resize(self._card.width(), height)
        self.move(self._card.mapToGlobal(self._card.rect().bottomLeft()))
        self.show()

    def _page(self) -> str:
        session = self._session
        report, judgement = session.report, session.judgement
        rows = [("Out of date", str(session.outdated_by or "")), ("Error", str(session.error or ""))]
        if report and judgement and not session.error:
            rows.append(("Verdict", judgement.summary))
            rows += [("Warning", each) for each in (formatting.excerpt_note(report.run), *judgement.warnings)]
            found = answers(report, judgement)
            rows += [("Where", found.where), ("Why", found.why), ("Line", found.line), ("Rule", report.rule)]
            for check in judgement.worst_first()[:_MOST_OUTPUTS]:
                worst = f"{wording.MARKS[check.outcome]} {wording.worst_error(check)}"
                rows.append((check.output, f"{worst}. The limit: {check.basis}."))
        rows.append(("Notes", session.shown.notes if session.shown else ""))
        cells = (f"<tr><td><b>{escape(name)}</b></td><td>{with_code(text)}</td></tr>" for name, text in rows if text)
        return f"<table cellspacing=6>{''.join(cells)}</table>"
