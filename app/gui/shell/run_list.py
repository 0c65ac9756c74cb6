"""Lists the runs so far, newest first. Choosing one shows it again."""

from PySide6.QtCore import QSize, Signal
from PySide6.QtGui import QColor, QIcon
from PySide6.QtWidgets import QTreeWidgetItem, QWidget

from kernelscope.gui.state.history import Entry
from kernelscope.gui.state.session import Session
from kernelscope.gui.widgets.basic import column, table
from kernelscope.gui.widgets.images import overview_icon
from kernelscope.reporting import wording
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting
from kernelscope.schema.choices import is_hand_set

_THUMBNAIL = QSize(36, 16)


class RunList(QWidget):
    chosen = Signal(object)

    def __init__(self, session: Session, theme: Theme) -> None:
        super().__init__()
        self._session, self._theme = session, theme
        self._items: dict[Entry, QTreeWidgetItem] = {}
        self._pinned: Entry | None = None
        self.tree = table("run", "verdict", "kernel", "mismatched", "dtype", "device", "seed", "case")
        self.tree.setIconSize(_THUMBNAIL)
        self.tree.setAccessibleName("Runs")
        self.tree.headerItem().setToolTip(3, "The share of the worst output's elements that are past the limit")
        metrics = self.fontMetrics()  # Only rows in view are measured, and the pinned one may come into it later.
        self.tree.headerItem().setSizeHint(0, QSize(metrics.horizontalAdvance("00 pinned") + 10, metrics.height() + 6))
        self.setLayout(column(self.tree))
        self.tree.itemSelectionChanged.connect(self._picked)
        session.entry_changed.connect(self._update)
        session.entry_dropped.connect(self._drop)
        session.shown_changed.connect(self._select_shown)

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        for entry in self._items:
            self._update(entry)

    def _update(self, entry: Entry) -> None:
        if entry not in self._items:
            if entry not in self._session.history.entries:  # A suite's cell can outlive the history's entry.
                return
            self._items[entry] = QTreeWidgetItem()
            self.tree.insertTopLevelItem(0, self._items[entry])
        item, report = self._items[entry], entry.report
        case = report.run.case if report else entry.case
        checks = [check for judgement in report.judgements for check in judgement.checks] if report else []
        worst = max(checks, key=lambda check: (check.failed, check.metrics.worst_ratio), default=None)
        verdict = wording.marked(entry.verdict) + (" (tuned)" if report and is_hand_set(report.choice) else "")
        share = formatting.percent(worst.metrics.share) if worst else ""
        candidates = " and ".join(report.run.candidates) if report else ""
        settings = ", ".join(filter(None, (candidates, case.preset, case.sizes_text(), case.options_text())))
        device = f"{case.device} on {case.host}" if case.host else case.device
        if report and report.run.file:
            device = "saved"
        pinned = self._session.pinned and self._session.pinned[0] is entry
        cells = (
            f"{entry.number}{' pinned' if pinned else ''}",
            verdict,
            entry.name,
            share,
            wording.input_dtypes(report.run) if report else None,
            device,
            case.seed,
            settings,
        )
        for place, cell in enumerate(cells):
            item.setText(place, "" if cell is None else str(cell))
        item.setForeground(1, QColor(self._theme.verdicts[entry.verdict]))
        item.setIcon(3, overview_icon(worst, _THUMBNAIL, self._theme) if worst and worst.metrics.elements else QIcon())

    def _drop(self, entry: Entry) -> None:
        self.tree.takeTopLevelItem(self.tree.indexOfTopLevelItem(self._items.pop(entry)))

    def _select_shown(self) -> None:
        was, self._pinned = self._pinned, self._session.pinned[0] if self._session.pinned else None
        for entry in filter(None, {was, self._pinned} if was is not self._pinned else ()):
            self._update(entry)
        if self._session.shown in self._items:
            self.tree.setCurrentItem(self._items[self._session.shown])
        else:
            self.tree.clearSelection()

    def _picked(self) -> None:
        entry = next((entry for entry, item in self._items.items() if item.isSelected()), None)
        if entry and entry is not self._session.shown:
            self.chosen.emit(entry)
