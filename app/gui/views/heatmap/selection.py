"""Follows the element that the user points at or has picked, and fills the panel beside the heatmap."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace
from PySide6.QtCore import QObject, Signal

from kernelscope.gui.state.tasks import LatestQuery
from kernelscope.gui.views.base import ViewContext
from kernelscope.gui.views.heatmap.element_page import element_page
from kernelscope.gui.views.heatmap.element_panel import ElementPanel
from kernelscope.gui.views.heatmap.plot import HeatmapPlot
from kernelscope.reporting.colours import LIGHT, Theme
from kernelscope.reporting.planes import Plane
from kernelscope.schema import formatting
from kernelscope.schema.machine import Place
from kernelscope.schema.queries import Element, Elements, ErrorMap, Region, Span, WorstRequest
from kernelscope.schema.report import OutputInfo
from kernelscope.schema.rules import INPUT

_WORST_LISTED = 50
_HINT = "Point at a cell for its values and their bits. Click to keep it here."


class ElementSelection(QObject):
    changed = Signal(str, object)  # an output, and the index of the picked element or else of the worst
    picked = Signal(str, object)  # the same, but only for an element that the user has picked

    def __init__(self, context: ViewContext, plot: HeatmapPlot, panel: ElementPanel) -> None:
        super().__init__()
        self._session, self._provenance, self._plot, self._panel = context.session, context.provenance, plot, panel
        self._list_query, self._hover_query, self._pick_query, self._origin_query = (
            context.session.latest_query() for _ in range(4)
        )
        self._theme, self._place = LIGHT, Place()
        self._output = OutputInfo("", (), "", ())
        self._plane = Plane.usual(self._output)
        self._error_map: ErrorMap | None = None
        self._picked_index: tuple[int, ...] | None = None
        self._selected: Element | None = None  # the picked element, or else the worst
        self._origin = ""  # a sentence on what stored it

        plot.hovered.connect(self._hover)
        plot.clicked.connect(self._click)
        plot.stepped.connect(self._step)

    def set_theme(self, theme: Theme) -> None:
        self._theme = theme
        self._show_element(self._selected)

    def set_output(self, output: OutputInfo) -> None:
        self._output, self._picked_index = output, None

    def set_plane(self, plane: Plane) -> None:
        self._plane = plane
        self._plot.overlay.select(None if self._picked_index is None else plane.position(self._picked_index))

    def set_error_map(self, error_map: ErrorMap | None, place: Place) -> None:
        before, self._error_map, self._place = self._error_map, error_map, place
        for pending in (self._hover_query, self._pick_query, self._origin_query):
            pending.discard()
        if error_map is None:
            self._list_query.discard()
            self._selected = None
            self._panel.list_worst([])
            self._show_element(None)
            return
        if self._picked_index is not None:
            self.pick(self._picked_index)
        if not before or replace(before, metric="ratio") != replace(error_map, metric="ratio"):
            self._list_query.discard()
            self._query_worst(self._list_query, self._output.region, self._list_worst, _WORST_LISTED)

    def pick(self, index: tuple[int, ...]) -> None:
        self._picked_index = index
        self._query_worst(self._pick_query, tuple((at, at + 1) for at in index), self._take_picked)

    def _query_worst(
        self, pending: LatestQuery, region: Region, then: Callable[[Elements], None], count: int = 1
    ) -> None:
        """Queries a region's worst elements: one by the shown metric, or several by error over limit."""
        if self._error_map:
            error_map = self._error_map if count == 1 else replace(self._error_map, metric="ratio")
            request = WorstRequest(error_map, region, count)
            pending.submit(partial(self._session.engines.query, self._place, request, Elements), then)

    def _list_worst(self, found: Elements) -> None:
        differing = [element for element in found.worst_first if element.error != 0]
        self._panel.list_worst(differing)
        if self._picked_index is None:
            self._selected, self._origin = next(iter(differing), None), ""
            if self._error_map and self._error_map.actual != INPUT:
                self.changed.emit(self._output.name, self._selected and self._selected.index)
            self._show_element(self._selected)

    def _hover(self, cell: tuple[Span, Span] | None) -> None:
        if cell:
            self._query_worst(
                self._hover_query,
                self._plane.region(*cell),
                lambda found: self._show_element(next(iter(found.worst_first), None)),
            )
        else:
            self._hover_query.discard()
            self._show_element(self._selected)

    def _click(self, cell: tuple[Span, Span]) -> None:
        self._query_worst(self._pick_query, self._plane.region(*cell), self._take_picked)

    def _step(self, down: int, across: int) -> None:
        at = self._picked_index or (self._selected.index if self._selected else None)
        start = (None if at is None else self._plane.position(at)) or (0, 0)
        row, column = (
            min(max(0, at + by), size - 1) for at, by, size in zip(start, (down, across), self._plane.size, strict=True)
        )
        self._plot.scroll_to(row, column)
        self._click(((row, row + 1), (column, column + 1)))

    def _take_picked(self, found: Elements) -> None:
        if not found.worst_first:  # A saved run may not have kept this element.
            return
        self._selected = found.worst_first[0]
        self._picked_index = index = self._selected.index
        self._plot.overlay.select(self._plane.position(index))
        self.picked.emit(self._output.name, index)
        self._show_origin("")
        if self._error_map and self._error_map.actual == INPUT:
            return
        self._provenance.query_origin(self._origin_query, self._output.name, index, self._show_origin)
        self.changed.emit(self._output.name, index)

    def _show_origin(self, sentence: str, _: object = None) -> None:
        self._origin = sentence
        self._show_element(self._selected)

    def _show_element(self, element: Element | None) -> None:
        if element and self._error_map:
            pair = self._error_map.expected, self._error_map.actual
            worst = element is self._selected and self._picked_index is None
            title = ("Worst: " if worst else "") + formatting.place(self._output, element.index)
            origin = self._origin if element is self._selected else ""
            self._panel.page.setHtml(element_page(title, element, self._theme, pair, origin))
        else:
            self._panel.page.setHtml(f"<p style='color: {self._theme.dim}'>{_HINT}</p>")
