"""Finds the run that knows who stored what: the shown one if it was interpreted, and else a replay of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from kernelscope.gui.state.history import Entry
from kernelscope.gui.state.session import Session
from kernelscope.gui.state.tasks import Latest
from kernelscope.schema import formatting
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.launches import Store
from kernelscope.schema.machine import CPU
from kernelscope.schema.queries import Grid, GridRequest, Origin, OriginRequest, TileRequest
from kernelscope.schema.report import RunInfo


@dataclass(frozen=True)
class Traced:
    run: RunInfo
    candidate: str
    inferred: str = ""  # why it only stands for the run that is shown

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
        times = "twice" if origin.count == 2 else f"{origin.count}{' or more' * (origin.count >= 127)} times"
        verb = "Updated atomically" if all(each.atomic for each in origin.stores) else "Stored"
        return f"{lead}{verb} {times}: last by {self._store(last)}, and before that by {self._store(earlier[0])}."

    def _store(self, store: Store) -> str:
        kernel = self.run.implementations[self.candidate].launches[store.launch].kernel
        line = f" at {Path(store.lines[-1].file).name}, line {store.lines[-1].line}" if store.lines else ""
        return f"program ({', '.join(map(str, store.program))}) of {kernel}{line}"


class Tracer(QObject):
    changed = Signal()  # a replay has come in

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._replays: dict[tuple[str, str], Traced | str] = {}
        session.entry_dropped.connect(self._forget)

    def traced(self) -> Traced | str:
        """Or why not, or not yet. Asking starts the replay."""
        report, candidate = self._session.report, self._session.candidate
        if not (report and candidate):
            return ""
        run, op = report.run, self._session.op
        if not run.implementations[candidate].launches:
            return "No Triton launch was seen, so there are no programs to tell apart."
        if run.kept:
            return "The saved run was too large to keep who stored what."
        if run.environment.interpreted:
            return Traced(run, candidate)
        if not op:
            return "Stores are seen by a replay in the interpreter, which would run code that is not at hand."
        if (key := (run.id, candidate)) not in self._replays:
            self._replays[key] = "Replaying in the interpreter, to see who stores what…"
            self._session.tasks.start(self._replay(run, candidate))
        return self._replays[key]

    def ask_origin(
        self, asking: Latest, output: str, index: tuple[int, ...], then: Callable[[str, Origin | None], None]
    ) -> None:
        """`then` gets the sentence too."""
        asking.forget()
        traced, report = self.traced(), self._session.report
        if isinstance(traced, str) or not report or output not in traced.run.implementations[traced.candidate].outputs:
            then(traced if isinstance(traced, str) else "", None)
            return
        request = OriginRequest(traced.run.id, traced.candidate, output, report.run.output(output).shape, index)
        query = self._session.query(traced.run, request, Origin)
        asking.ask(query, lambda origin: then(traced.sentence(output, origin), origin))

    def ask_grid(self, asking: Latest, view: TileRequest, then: Callable[[Grid, Traced], None]) -> str:
        """Returns why there is none."""
        traced, report, output = self.traced(), self._session.report, view.error_map.output
        if isinstance(traced, str):
            return traced
        if report and output in traced.run.implementations[traced.candidate].outputs:
            request = GridRequest(traced.run.id, traced.candidate, report.run.output(output).shape, view)
            query = self._session.query(traced.run, request, Grid)
            asking.ask(query, lambda grid: then(grid, traced))
        return ""

    def _forget(self, entry: Entry) -> None:
        """A replay holds a report too, so it goes when its run does."""
        if entry.report:
            for candidate in entry.report.run.candidates:
                self._replays.pop((entry.report.run.id, candidate), None)

    async def _replay(self, run: RunInfo, candidate: str) -> None:
        session = self._session
        found = await session.tasks.call(partial(session.engines.replay, run, candidate, session.timeout))
        if isinstance(found, ErrorInfo):
            result: Traced | str = f"The replay in the interpreter failed: {found.message}"
        elif any(found.run.sources.get(file, text) != text for file, text in run.sources.items()):
            result = "The kernel's file has changed since this run, so it cannot be replayed. Run it again."
        else:
            result = Traced(found.run, candidate, _difference(run, found.run, candidate))
        self._replays[run.id, candidate] = result
        self.changed.emit()


def _difference(run: RunInfo, replay: RunInfo, candidate: str) -> str:
    if shrunk := {name: size for name, size in replay.case.sizes.items() if size != run.case.sizes[name]}:
        return f"a replay at {replay.case.changed(sizes=shrunk, device=CPU).sizes_text()}"
    grids = [[(each.kernel, each.grid) for each in info.implementations[candidate].launches] for info in (run, replay)]
    return "" if grids[0] == grids[1] else "a replay whose grid differs from the GPU's"
