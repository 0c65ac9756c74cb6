"""The Workers dialog lists the machines that can run a case, and which of them share suites and sweeps."""

import threading
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QLineEdit, QTreeWidgetItem, QWidget

from kernelscope.gui.state.session import Session
from kernelscope.gui.widgets.basic import DIM, button, column, label, row, table, tip
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.machine import Machine, Place
from kernelscope.worker.remote.registry import LOCAL, Worker, fitting, traits

_ABOUT = (
    "A worker is a host that your own ssh reaches with no password, and that has this version of Kernelscope. "
    "Choose one for a run under “device”. Suites and sweeps are shared out over all devices of the ticked ones."
)


class WorkersDialog(QDialog):
    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent)
        self.setWindowTitle("Workers")
        self._session, self._registry, self._stop = session, session.engines.workers, threading.Event()
        self.tree = table("worker", "backend", "architecture", "devices", "launch command")
        # A dark theme would hide an unticked box.
        self.tree.setStyleSheet("QTreeView::indicator:unchecked {border: 1px solid gray}")
        self.name, self.command = QLineEdit(placeholderText="ssh host, or a name"), QLineEdit()
        self.command.setPlaceholderText("launch command, if not ssh: srun --gpus=1 kernelscope worker")
        self.traits = QLineEdit(placeholderText="arch=sm_90, backend=cuda or device=H100")
        for field, name in ((self.name, "Name"), (self.command, "Launch command"), (self.traits, "Traits")):
            field.setAccessibleName(name)
        self.add, self.remove = button("Add", "Remember it, and connect"), button("Remove", "Forget it")
        self.connect_button, self.disconnect_button = (
            button("Connect", "Start it, and ask for its devices"),
            button("Disconnect", "Free its GPUs"),
        )
        self.tick, close = button("Tick these", "Tick the workers that have such a device"), button("Close", "Esc")
        self.message = label(wrap=True)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.message.setMinimumHeight(3 * self.fontMetrics().height())
        rows = (
            row(self.name, self.command, self.add, grow=self.command),
            row(
                self.traits,
                self.tick,
                self.connect_button,
                self.disconnect_button,
                self.remove,
                close,
                grow=self.traits,
            ),
        )
        self.setLayout(column(label(_ABOUT, DIM, wrap=True), self.tree, self.message, *rows, margin=10, grow=self.tree))
        self.resize(58 * self.fontMetrics().height(), 24 * self.fontMetrics().height())
        self.add.setDefault(True)
        for widget, action in (
            (self.add, self._add),
            (self.remove, self._remove),
            (self.connect_button, self._connect),
            (self.disconnect_button, self._disconnect),
            (self.tick, self._tick_matching),
        ):
            widget.clicked.connect(partial(self._apply, action))
        close.clicked.connect(self.accept)
        self.finished.connect(lambda: self._stop.set())
        self.tree.itemChanged.connect(lambda: self._apply(self._keep_ticks, relist=False))
        self.tree.itemSelectionChanged.connect(self._picked)
        self.name.setFocus()
        self._apply(lambda: None)

    @property
    def _current(self) -> str | None:
        item = next(iter(self.tree.selectedItems()), None)
        return item.text(0) if item and item.text(0) != LOCAL else None

    def _items(self) -> list[QTreeWidgetItem]:
        return self.tree.findItems("", Qt.MatchFlag.MatchContains)

    def _apply(self, action: Callable[[], None], _: bool = False, relist: bool = True) -> None:
        try:
            action()
            if relist:
                self._list(self._current or self.name.text().strip())
        except RunError as error:
            self.message.setText(str(error))
        self._session.machine_changed.emit()

    def _list(self, current: str) -> None:
        workers = [Worker(LOCAL, machine=self._session.machine), *self._registry.all().values()]
        self.tree.blockSignals(True)
        self.tree.clear()
        for worker in workers:
            devices = fitting(worker.machine, "") if worker.machine else []
            columns = (
                ", ".join(dict.fromkeys(getattr(each, trait) for each in devices))
                for trait in ("backend", "architecture")
            )
            names = [each.name for each in devices]
            counted = ", ".join(f"{names.count(name)} × {name}" for name in dict.fromkeys(names)) or "not reached yet"
            item = QTreeWidgetItem(self.tree, [worker.name, *columns, counted, worker.command])
            item.setToolTip(4, tip(worker.command))
            item.setCheckState(
                0, Qt.CheckState.Checked if worker.name in self._session.spread_over else Qt.CheckState.Unchecked
            )
            if worker.name == current:
                self.tree.setCurrentItem(item)
        self.tree.blockSignals(False)
        self._enable()

    def _picked(self) -> None:
        self.name.setText(self._current or "")
        self.command.setText(item.text(4) if (item := self.tree.currentItem()) else "")
        self._enable()

    def _enable(self) -> None:
        for widget in (self.remove, self.connect_button, self.disconnect_button):
            widget.setEnabled(self._current is not None)

    def _add(self) -> None:
        name = self.name.text().strip()
        self._registry.put(Worker(name, self.command.text().strip()))
        self._list(name)
        self._connect()

    def _remove(self) -> None:
        if name := self._current:
            self._disconnect()
            self._registry.remove(name)
            self._session.spread_over[:] = [each for each in self._session.spread_over if each != name]

    def _connect(self) -> None:
        engines, name = self._session.engines, self._current

        def reconnect() -> Machine:
            assert name
            engines.disconnect(name)  # Its launch command may have changed.
            return engines.machine(Place(host=name), self._stop)

        async def connect() -> None:
            found = await self._session.tasks.call(reconnect)
            if not self._stop.is_set():
                self.message.setText(found.message if isinstance(found, ErrorInfo) else f"{name} is ready.")
                self._apply(lambda: None)

        self.message.setText(f"Connecting to {name}…")
        self._session.tasks.start(connect())

    def _disconnect(self) -> None:
        async def disconnect(name: str) -> None:
            await self._session.tasks.call(partial(self._session.engines.disconnect, name))

        if name := self._current:
            self.message.setText(f"{name} is disconnected. The next run there connects again.")
            self._session.tasks.start(disconnect(name))

    def _keep_ticks(self) -> None:
        self._session.spread_over[:] = [
            each.text(0) for each in self._items() if each.checkState(0) == Qt.CheckState.Checked
        ]

    def _tick_matching(self) -> None:
        spec = self.traits.text().strip()
        if traits(spec):
            self._session.spread_over[:] = self._registry.matching(spec)
        self.message.setText("" if traits(spec) else "Give traits such as arch=sm_90, with commas between them.")
