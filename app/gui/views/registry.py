"""Lists the views. The tabs, the View menu and the shortcuts Ctrl+1 to Ctrl+9 follow this order."""

from kernelscope.gui.views.base import View
from kernelscope.gui.views.compare.view import CompareView
from kernelscope.gui.views.drift.view import DriftView
from kernelscope.gui.views.findings.view import FindingsView
from kernelscope.gui.views.heatmap.view import HeatmapView
from kernelscope.gui.views.metrics.view import MetricsView
from kernelscope.gui.views.model.view import ModelView
from kernelscope.gui.views.source.view import SourceView
from kernelscope.gui.views.sweep.view import SweepView
from kernelscope.gui.views.tolerance.view import ToleranceView

VIEWS: list[type[View]] = [
    HeatmapView,
    DriftView,
    ToleranceView,
    MetricsView,
    FindingsView,
    SourceView,
    CompareView,
    SweepView,
    ModelView,
]
