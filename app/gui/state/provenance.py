"""Finds which program and line stored an element, from the shown run if it was interpreted, or else from a replay."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from PySide6.QtCore import QObject, Signal

from kernelscope.gui.state.history import Entry
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.tasks import LatestQuery
from kernelscope.schema import formatting, paths
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.launches import Store
from kernelscope.schema.machine import CPU
from kernelscope.schema.queries import Grid, GridRequest, Origin, OriginRequest, TileRequest
from kernelscope.schema.report import RunInfo

_SATURATED_COUNT = 127  # The engine stops counting an element's stores here.


@dataclass(frozen=True)
class ProvenanceRun:
    """An interpreted run has recorded each store of its candidate."""

    run: RunInfo
    candidate: str
    inferred: str = ""  # how a replay differs from the shown run

    def sentence(self, output: str, origin: Origin) -> str:
        like = formatting.place(self.run.output(output), origin.index)
        lead = f"Inferred from {like} in {self.inferred}: " if self.inferred else ""
        if origin.count is None:
            return f"{lead}PyTorch, and no Triton kernel, makes {output} from what the kernels stored."
        if not origin.stores:
            return f"{lead}Never stored: no program writes this element."
        last, *earlier = origin.stores
        if origin.count == 1:
            return f"{lead}Stored once, by {self._store(last)}."
        times = "twice" if origin.count == 2 else f"{origin.count} times"
        if origin.count >= _SATURATED_COUNT:
            times = f"{origin.count} or more times"
        verb = "Updated atomically" if all(each.atomic for each in origin.stores) else "Stored"
        return f"{lead}{verb} {times}: last by {self._store(last)}, and before that by {self._store(earlier[0])}."

    def _store(self, store: Store) -> str:
        kernel = self.run.implementations[self.candidate].launches[store.launch].kernel
        line = f" at {paths.pure(store.lines[-1].file).name}, line {store.lines[-1].line}" if store.lines else ""
        return f"program ({', '.join(map(str, store.program))}) of {kernel}{line}"


class Provenance(QObject):
    changed = Signal()  # A replay has finished.

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._replays: dict[tuple[str, str], ProvenanceRun | str] = {}
        session.entry_dropped.connect(self._drop_replays)

    def find_run(self) -> ProvenanceRun | str:
        """Returns the run with the recorded stores, or the reason that there is none. It starts a replay if needed."""
        report, candidate = self._session.report, self._session.candidate
        if not (report and candidate):
            return ""
        run, op = report.run, self._session.op
        if not run.implementations[candidate].launches_in("Triton"):
            return "No Triton launch was seen, so there are no programs to tell apart."
        if run.kept:
            return "The saved run was too large to keep the record of its stores."
        if run.environment.interpreted:
            return ProvenanceRun(run, candidate)
        if not op:
            return "Recording the stores needs a replay in the interpreter, and this run's code is not available."
        if (key := (run.id, candidate)) not in self._replays:
            self._replays[key] = "Replaying in the interpreter, to record the stores…"
            self._session.tasks.start(self._replay(run, candidate))
        return self._replays[key]

    def query_origin(
        self, pending: LatestQuery, output: str, index: tuple[int, ...], then: Callable[[str, Origin | None], None]
    ) -> None:
        """Calls `then` with a sentence on what stored the element, and with its origin if that is known."""
        pending.discard()
        recorded, report = self.find_run(), self._session.report
        if (
            isinstance(recorded, str)
            or not report
            or output not in recorded.run.implementations[recorded.candidate].outputs
        ):
            then(recorded if isinstance(recorded, str) else "", None)
            return
        request = OriginRequest(recorded.run.id, recorded.candidate, output, report.run.output(output).shape, index)
        query = self._session.query(recorded.run, request, Origin)
        pending.submit(query, lambda origin: then(recorded.sentence(output, origin), origin))

    def query_grid(self, pending: LatestQuery, view: TileRequest, then: Callable[[Grid, ProvenanceRun], None]) -> str:
        """Queries the borders between programs. Returns the reason if they are unavailable, or else an empty text."""
        recorded, report, output = self.find_run(), self._session.report, view.error_map.output
        if isinstance(recorded, str):
            return recorded
        if report and output in recorded.run.implementations[recorded.candidate].outputs:
            request = GridRequest(recorded.run.id, recorded.candidate, report.run.output(output).shape, view)
            query = self._session.query(recorded.run, request, Grid)
            pending.submit(query, lambda grid: then(grid, recorded))
        return ""

    def _drop_replays(self, entry: Entry) -> None:
        """Drops the replays of a dropped run, since each holds a report."""
        if entry.report:
            for candidate in entry.report.run.candidates:
                self._replays.pop((entry.report.run.id, candidate), None)

    async def _replay(self, run: RunInfo, candidate: str) -> None:
        session = self._session
        found = await session.tasks.call(partial(session.engines.replay, run, candidate, session.timeout))
        if isinstance(found, ErrorInfo):
            result: ProvenanceRun | str = f"The replay in the interpreter failed: {found.message}"
        elif run.sources_differ(found.run.sources):
            result = "The kernel's file has changed since this run, so it cannot be replayed. Run it again."
        else:
            result = ProvenanceRun(found.run, candidate, _difference(run, found.run, candidate))
        self._replays[run.id, candidate] = result
        self.changed.emit()


def _difference(run: RunInfo, replay: RunInfo, candidate: str) -> str:
    if shrunk := {name: size for name, size in replay.case.sizes.items() if size != run.case.sizes[name]}:
        return f"a replay at {replay.case.changed(sizes=shrunk, device=CPU).sizes_text()}"
    grids = [[(each.kernel, each.grid) for each in info.implementations[candidate].launches] for info in (run, replay)]
    return "" if grids[0] == grids[1] else "a replay whose grid differs from the GPU's"
