"""Plots a whole model's errors over its layers or its steps, or the two models' own values."""

from collections.abc import Mapping
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pyqtgraph as pg
from numpy.typing import ArrayLike
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QSpinBox, QWidget

from kernelscope.gui.state.models import ModelRuns
from kernelscope.gui.widgets.basic import DIM, Dropdown, column, label, row
from kernelscope.gui.widgets.plots import IndexAxis, LogAxis, style_plot
from kernelscope.reporting import models
from kernelscope.reporting.colours import LIGHT, Theme
from kernelscope.reporting.module_tree import ModuleTree, Node
from kernelscope.schema.models import Measure, ModelInfo, module_title

_LAYERS, _STEPS, _VALUES, _KL = ((name, "") for name in ("layers", "steps", "values", "KL"))
_CURVES: dict[Measure, str] = {"carried": "carried", "local": "local", "float64": "local, in float64"}
_DECADES = 7  # An error further under the largest is drawn on the lower edge.
_MOST_MARKED = 200  # points


class _Picture(NamedTuple):
    curves: Mapping[str, ArrayLike]
    across: str
    up: str
    is_log: bool
    caption: str
    wrong: ArrayLike = ()  # a mask of the positions that are wrong


class ModelDrift(QWidget):
    def __init__(self, runs: ModelRuns) -> None:
        super().__init__()
        self._runs, self.theme = runs, LIGHT
        self._modules: ModuleTree | None = None
        self.what, self.step = Dropdown("What to plot"), QSpinBox()
        self.step.setAccessibleName("Step")
        self._step_label, self.caption = label(), label(role=DIM, wrap=True)
        self.legend = QLabel(textFormat=Qt.TextFormat.RichText)  # It stands outside the plot, so it covers no curve.
        self._axis = LogAxis("left")
        self.plot = pg.PlotWidget(axisItems={"left": self._axis, "bottom": IndexAxis("bottom")}, enableMenu=False)
        self.plot.hideButtons()
        controls = row(self.what, self._step_label, self.step, None, self.legend)
        self.setLayout(column(controls, self.plot, self.caption, grow=self.plot))
        for signal in (self.what.activated, self.step.valueChanged, runs.module_chosen):
            signal.connect(self.refresh)
        self.plot.scene().sigMouseClicked.connect(self._clicked)

    def set_theme(self, theme: Theme) -> None:
        self.theme = theme
        self.plot.setBackground(theme.base)
        style_plot(self.plot.getPlotItem(), theme)

    def refresh(self) -> None:
        if (modules := self._runs.tree) is None or not self.isVisible():
            return
        if modules is not self._modules:
            self._modules = modules
            self._offer(modules.model)
        for widget in (self._step_label, self.step):
            widget.setVisible(self.what.value == _LAYERS and modules.model.steps > 1)
        self._draw(self._picture(modules))

    def _offer(self, model: ModelInfo) -> None:
        steps, options = f"{'token' if model.tokens else model.step_name}s", {_LAYERS: "error over layers"}
        if model.steps > 1:
            options = {_STEPS: f"error over {steps}", **options, _VALUES: f"values over {steps}"}
            options |= {_KL: f"KL of the logits over {steps}"} if model.logits else {}
        options |= {("series", name): f"what the run returns: {name}" for name in model.series}
        self.what.set_options(options, self.what.value if self.what.count() else None)
        self._step_label.setText(f"at {model.step_name}")
        self.step.setRange(0, model.steps - 1)
        self.step.setValue(model.first.step if model.first else 0)

    def _node(self, modules: ModuleTree) -> Node:
        return modules.nodes.get(self._runs.module, modules.output()) if self._runs.module else modules.output()

    def _picture(self, modules: ModuleTree) -> _Picture:
        model, node, what = modules.model, self._node(modules), self.what.value
        across = model.step_name + (f" (step 1 handles token {model.tokens[1][1]})" if len(model.tokens) > 1 else "")
        choose = f"Of {module_title(node.name)}; choose another module in the Model tab."
        if what == _LAYERS:
            layers, step = modules.layers(), self.step.value()
            curves = {
                title: [modules.errors(each, name, True)[step] for each in layers] for name, title in _CURVES.items()
            }
            names = f"{module_title(layers[0].name)} to {module_title(layers[-1].name)}"
            wrong = [modules.wrong(each, True)[step] for each in layers]
            caption = f"From {names}, at {model.when(step)}. Click a layer for its worst call."
            return _Picture(curves, "layer", "relative RMS error", True, caption, wrong)
        if what == _STEPS:
            errors = {title: modules.errors(node, name, True) for name, title in _CURVES.items()}
            caption = f"{choose} Click a step for its worst call."
            return _Picture(errors, across, "relative RMS error", True, caption, modules.wrong(node, True))
        if what == _KL and model.logits:
            return _Picture({"KL": model.logits.kl}, across, "nats", True, models.logits(model))
        if what == _VALUES:
            values = model.values.numpy()[:, node.rows[-1] if node.row is None else node.row]
            return _Picture(_both(*values), across, "the output, or its RMS", False, choose)
        return _Picture(_both(*model.series[what[1]]), "position", what[1], False, models.series(model, what[1]))

    def _draw(self, picture: _Picture) -> None:
        self.plot.clear()
        curves = {name: np.asarray(each, np.float64) for name, each in picture.curves.items()}
        if picture.is_log:
            top = max(each[np.isfinite(each)].max(initial=0) for each in curves.values()) or 1.0
            curves = {name: np.log10(each.clip(top / 10**_DECADES, 10 * top)) for name, each in curves.items()}
        self._axis.log, self._axis.picture, keys = picture.is_log, None, []
        for (name, values), colour in zip(curves.items(), self.theme.curves, strict=False):
            style = Qt.PenStyle.DashLine if name == "candidate" else Qt.PenStyle.SolidLine  # It lies on the other.
            marks = (
                {"symbol": "o", "symbolSize": 5, "symbolBrush": colour, "symbolPen": None}
                if len(values) <= _MOST_MARKED
                else {}
            )
            self.plot.plot(values, pen=pg.mkPen(colour, width=2, style=style), connect="finite", **marks)
            keys.append(f'<span style="color: {colour}">● {escape(name)}</span>')
        if len(wrong := np.flatnonzero(picture.wrong)):
            colour = self.theme.verdicts["fail"]
            self.plot.plot(
                wrong, curves["local"][wrong], pen=None, symbol="x", symbolSize=12, symbolBrush=colour, symbolPen=None
            )
            keys.append(f'<span style="color: {colour}">✗ wrong</span>')
        self.legend.setText("&nbsp;&nbsp;".join(keys))
        self.plot.setLabel("left", escape(picture.up))
        self.plot.setLabel("bottom", escape(picture.across))
        self.caption.setText(picture.caption + (" Zero is drawn on the lower edge." if picture.is_log else ""))
        self.plot.autoRange()

    def _clicked(self, event: Any) -> None:
        if not (modules := self._modules) or self.what.value not in (_LAYERS, _STEPS):
            return
        at, layers = round(self.plot.getViewBox().mapSceneToView(event.scenePos()).x()), modules.layers()
        if 0 <= at < (len(layers) if self.what.value == _LAYERS else modules.model.steps):
            node, step = (layers[at], self.step.value()) if self.what.value == _LAYERS else (self._node(modules), at)
            if call := modules.call_at(node, step, True):
                self._runs.open_call(call)


def _both(reference: ArrayLike, candidate: ArrayLike) -> dict[str, ArrayLike]:
    return {"reference": reference, "candidate": candidate}
