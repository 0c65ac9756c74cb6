"""The Model tab has the module tree, and beside each module its local and its carried error at every step."""

import numpy as np
from PySide6.QtCore import QEvent, QObject, QPoint, Qt
from PySide6.QtGui import QColor, QMouseEvent
from PySide6.QtWidgets import QHeaderView, QSizePolicy, QTreeWidgetItem, QWidget

from kernelscope.gui.views.base import View, ViewContext
from kernelscope.gui.views.model.strips import Cells, Index, Key, StripDelegate, scale_for, step_at
from kernelscope.gui.widgets.basic import DIM, Dropdown, column, label, row, table, tip
from kernelscope.reporting import models, wording
from kernelscope.reporting.module_tree import ModuleTree, Node
from kernelscope.schema.formatting import number
from kernelscope.schema.models import MEASURES, Measure, module_title

_LOCAL, _CARRIED = 1, 2  # columns
_FEWEST_ROWS = 4  # A level with fewer is unfolded, so that the first view is one of layers.
_HINT = "Click a cell for that call's heatmap. A folded row has the worst within it."


class ModelView(View):
    title = "Model"

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._runs = context.model_runs
        self._modules: ModuleTree | None = None
        self.items: dict[str, QTreeWidgetItem] = {}
        self.measure = Dropdown("How the local error is taken", {"local": "as it runs", "float64": "in float64"})
        self.key, self._strips = Key(), StripDelegate(self._cells)
        self.tree = table("module", "", "")
        self.readout, self.details = label(_HINT, DIM), label(wrap=True)
        self.readout.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self._set_up_tree()
        controls = row(label("local error"), self.measure, None, self.key)
        self.setLayout(column(controls, self.tree, self.readout, self.details, margin=6, grow=self.tree))
        self.setFocusProxy(self.tree)
        self.measure.activated.connect(self.refresh)

    @property
    def is_offered(self) -> bool:
        return self._runs.model is not None

    def plot_to_export(self) -> QWidget:
        return self.tree

    def refresh(self) -> None:
        if (modules := self._runs.tree) is None:
            return
        if modules is not self._modules:
            self._modules = modules
            self._fill(modules)
        model = modules.model
        for node in modules.nodes.values():
            self._mark(node)
        shown = [model.errors[each].numpy() for each in (self.measure.value, "carried")]
        self.key.scale = self._strips.scale = scale_for(shown, self.theme)
        span = f"{model.step_name}s 0–{model.steps - 1}" if model.steps > 1 else "one step"
        for place, name in ((_LOCAL, "local error"), (_CARRIED, "carried error")):
            self.tree.headerItem().setText(place, f"{name}, {span}")
            self.tree.headerItem().setToolTip(place, tip(MEASURES[self._measure_of(place)]))
        self.details.setText(" ".join(models.details(model)))
        self.details.setVisible(bool(self.details.text()))
        self.key.update()
        self.tree.viewport().update()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QMouseEvent):
            point = event.position().toPoint()
            is_click = event.type() == QEvent.Type.MouseButtonRelease and event.button() == Qt.MouseButton.LeftButton
            self.readout.setText(self._describe(point))
            if is_click and (cell := self._cell_at(point)):
                self._open(*cell)
        return False

    def _set_up_tree(self) -> None:
        tree = self.tree
        tree.setAccessibleName("Modules")
        tree.setRootIsDecorated(True)
        tree.setIndentation(14)
        tree.setMouseTracking(True)
        tree.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Interactive)
        for place in (_LOCAL, _CARRIED):
            tree.header().setSectionResizeMode(place, QHeaderView.ResizeMode.Stretch)
            tree.setItemDelegateForColumn(place, self._strips)
        tree.viewport().installEventFilter(self)
        tree.itemActivated.connect(lambda item: self._open(item, None) if not item.childCount() else None)
        tree.currentItemChanged.connect(lambda item: self._runs.choose_module(self._node(item).name) if item else None)

    def _fill(self, modules: ModuleTree) -> None:
        self.tree.blockSignals(True)
        self.tree.clear()
        self.items, first, layers = {}, modules.model.first, set(modules.layers())
        for name, node in modules.nodes.items():
            parent = self.items[name.rpartition(".")[0]] if name else self.tree.invisibleRootItem()
            item = self.items[name] = QTreeWidgetItem(parent)
            item.setData(0, Qt.ItemDataRole.UserRole, name)
            siblings = modules.nodes[name.rpartition(".")[0]].children
            leads_to_first = bool(first and first.module.startswith(f"{name}."))
            item.setExpanded(not name or leads_to_first or (len(siblings) < _FEWEST_ROWS and node not in layers))
        self.tree.setColumnWidth(0, 40 * self.fontMetrics().averageCharWidth())
        self.tree.blockSignals(False)
        self._runs.module = None
        if first:
            self.tree.scrollToItem(self.items[first.module], self.tree.ScrollHint.PositionAtCenter)

    def _mark(self, node: Node) -> None:
        assert self._modules
        item, module = self.items[node.name], node.module
        name = node.name.rpartition(".")[2] or (module.classes[0] if module else "model")
        within = any(self._modules.model.modules[each].verdict == "fail" for each in node.rows)
        is_marked = module and ((module.changed and not within) or module.verdict != "pass")
        item.setText(0, f"{wording.MARKS[module.verdict]} {name}" if module and is_marked else name)
        colour = self.theme.verdicts[module.verdict] if module and is_marked else self.theme.text
        item.setForeground(0, QColor(self.theme.verdicts["fail"] if within else colour))
        item.setToolTip(0, tip(models.about(module)) if module else "")

    def _node(self, item: QTreeWidgetItem) -> Node:
        assert self._modules
        return self._modules.nodes[item.data(0, Qt.ItemDataRole.UserRole)]

    def _measure_of(self, place: int) -> Measure:
        return self.measure.value if place == _LOCAL else "carried"

    def _cells(self, index: Index) -> Cells:
        assert self._modules
        item, shown = self.tree.itemFromIndex(index), self._runs.shown_call
        node, folded = self._node(item), not item.isExpanded()
        errors = self._modules.errors(node, self._measure_of(index.column()), folded)
        if index.column() == _CARRIED:
            return errors, np.zeros(len(errors), bool), None
        return errors, self._modules.wrong(node, folded), shown.step if shown and shown.module == node.name else None

    def _cell_at(self, point: QPoint) -> tuple[QTreeWidgetItem, int] | None:
        index = self.tree.indexAt(point)
        if not (self._modules and index.isValid() and index.column()):
            return None
        return self.tree.itemFromIndex(index), step_at(
            self.tree.visualRect(index), point.x(), self._modules.model.steps
        )

    def _describe(self, point: QPoint) -> str:
        if not (self._modules and (cell := self._cell_at(point))):
            return _HINT
        (item, step), node = cell, self._node(cell[0])
        found = [self._modules.errors(node, each, not item.isExpanded())[step] for each in MEASURES]
        local, exact, carried = (number(None if np.isnan(each) else float(each), 2) for each in found)
        where = f"{module_title(node.name)}, {self._modules.model.when(step)}"
        return f"{where}: local {local}, in float64 {exact}, carried {carried}"

    def _open(self, item: QTreeWidgetItem, step: int | None) -> None:
        """With no step, opens the first that is wrong, or else the worst."""
        assert self._modules
        node, folded = self._node(item), not item.isExpanded()
        if step is None:
            wrong, errors = self._modules.wrong(node, folded), self._modules.errors(node, "local", folded)
            step = int(wrong.argmax() if wrong.any() else np.nan_to_num(errors, nan=-1).argmax())
        if call := self._modules.call_at(node, step, folded):
            self._runs.open_call(call)
