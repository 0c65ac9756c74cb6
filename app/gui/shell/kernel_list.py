"""Lists the kernels by family, the user's first, each with its last verdict."""

from PySide6.QtCore import QModelIndex, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QLineEdit, QTreeWidgetItem, QWidget

from kernelscope.gui.state.session import Session
from kernelscope.gui.widgets.basic import DIM, column, label, table, tip
from kernelscope.reporting.colours import Theme
from kernelscope.reporting.wording import marked
from kernelscope.schema.choices import is_hand_set

_TARGET = Qt.ItemDataRole.UserRole


class KernelList(QWidget):
    chosen = Signal(str)
    run_requested = Signal()

    def __init__(self, session: Session, theme: Theme) -> None:
        super().__init__()
        self._session, self._theme = session, theme
        self._items: dict[str, QTreeWidgetItem] = {}
        self._selected: str | None = None
        self.search = QLineEdit(placeholderText="Search kernels", clearButtonEnabled=True)
        self.tree = table("kernel", "last verdict")
        self.tree.setHeaderHidden(True)
        self.tree.setRootIsDecorated(True)
        self.tree.setIndentation(14)
        self.tree.header().setStretchLastSection(False)
        self.tree.header().setSectionResizeMode(0, self.tree.header().ResizeMode.Stretch)
        self._no_match = label("No kernel matches.", DIM)
        self.setLayout(column(self.search, self._no_match, self.tree, margin=4))

        self.search.textChanged.connect(self._filter)
        self.search.returnPressed.connect(self._choose_first)
        self.tree.currentItemChanged.connect(self._moved)
        self.tree.itemDoubleClicked.connect(lambda item: self.run_requested.emit() if item.parent() else None)
        session.ops_changed.connect(self._rebuild)
        session.entry_changed.connect(lambda entry: self._show_verdicts([entry.case.target]))
        self._rebuild()

    def select(self, target: str) -> None:
        self._selected = target
        if target in self._items:
            self.tree.setCurrentItem(item := self._items[target])
            if item.parent() is self.tree.topLevelItem(0):  # The heading of the user's files stays in view.
                self.tree.scrollToTop()
                self.tree.scrollToItem(item)
        else:
            self.tree.setCurrentIndex(QModelIndex())

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        self._show_verdicts()

    def _rebuild(self) -> None:
        if {target: item.text(0) for target, item in self._items.items()} == {
            target: op.name for target, op in self._session.ops.items()
        }:
            return
        tops = [each for at in range(self.tree.topLevelItemCount()) if (each := self.tree.topLevelItem(at))]
        unfolded = {each.text(0) for each in tops if each.isExpanded()}
        folded = {each.text(0) for each in tops} - unfolded
        self.tree.blockSignals(True)
        self.tree.clear()
        self._items.clear()
        families: dict[str, QTreeWidgetItem] = {}
        bold = self.font()
        bold.setBold(True)
        for op in sorted(self._session.ops.values(), key=lambda op: op.is_built_in):
            if op.family not in families:
                families[op.family] = QTreeWidgetItem(self.tree, [op.family])
                families[op.family].setFlags(Qt.ItemFlag.ItemIsEnabled)
                families[op.family].setFont(0, bold)
                families[op.family].setFirstColumnSpanned(True)
                families[op.family].setExpanded(op.family in unfolded if op.gallery else op.family not in folded)
            item = self._items[op.target] = QTreeWidgetItem(families[op.family], [op.name])
            item.setFirstColumnSpanned(True)  # Until it has a verdict, its name has the whole width.
            item.setData(0, _TARGET, op.target)
            item.setToolTip(0, tip(op.target if op.files else op.summary))
        self.tree.blockSignals(False)
        self.select(self._selected or "")
        self._show_verdicts()
        self._filter()

    def _show_verdicts(self, targets: list[str] | None = None) -> None:
        for target in targets or self._items:
            if (item := self._items.get(target)) and (entry := self._session.history.last_of(target)):
                item.setFirstColumnSpanned(False)
                is_tuned = entry.report and is_hand_set(entry.report.choice)
                item.setText(1, f"{marked(entry.verdict)}{' (tuned)' if is_tuned else ''}")
                item.setForeground(1, QColor(self._theme.verdicts[entry.verdict]))

    def _filter(self) -> None:
        words = self.search.text().lower().split()
        for target, item in self._items.items():
            op = self._session.ops[target]
            item.setHidden(not all(word in f"{op.name} {op.family} {op.summary}".lower() for word in words))
        showing = {id(item.parent()) for item in self._items.values() if not item.isHidden()}
        for item in self._items.values():
            if family := item.parent():
                family.setHidden(id(family) not in showing)
                family.setExpanded(family.isExpanded() or bool(words and id(family) in showing))
        self._no_match.setVisible(not showing)

    def _choose_first(self) -> None:
        """Selects the first search result, preferring a match in the name to one in the description."""
        showing = [item for item in self._items.values() if not item.isHidden()]
        if showing:
            self.tree.setCurrentItem(min(showing, key=lambda item: self.search.text().lower() not in item.text(0)))
            self.tree.setFocus()

    def _moved(self, item: QTreeWidgetItem | None) -> None:
        if item and (target := item.data(0, _TARGET)) and target != self._selected:
            self._selected = target
            self.chosen.emit(target)
