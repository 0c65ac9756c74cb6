"""The Drift tab: error per step, or along any axis of any output."""

from functools import partial

from msgspec.structs import replace
from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from kernelscope.gui.drift_plot import DriftPlot
from kernelscope.gui.heatmap.choices import METRICS, usual_metric
from kernelscope.gui.session import Session
from kernelscope.gui.theme import Theme
from kernelscope.gui.widgets import DIM, Choice, column, label, log_switch, row
from kernelscope.model.rules import REFERENCE, TRUTH
from kernelscope.model.views import Drift, DriftRequest, Subject
from kernelscope.model.wording import output_titles


class DriftView(QWidget):
    step_chosen = Signal(str, int, int)  # output, axis, position

    def __init__(self, session: Session, theme: Theme) -> None:
        super().__init__()
        self._session = session
        self._asking = session.latest()
        self._showing: tuple[str, str] | None = None  # target and output
        self._run_id: str | None = None
        self._by_noise = True
        self.output, self.axis = Choice("Output"), Choice("The axis to follow; the worst is taken over the others")
        self.measure = Choice(
            "What to plot", {name: METRICS[name] for name in ("noise", "ratio", "absolute", "relative", "ulp")}
        )
        self.log = log_switch()
        self.plot = DriftPlot()
        self.plot.set_theme(theme)
        self.caption = label(wrap=True)
        hint = label("Click a step for its heatmap", DIM)
        controls = row(label("output"), self.output, label("along"), self.axis, self.measure, self.log, None, hint)
        self.setLayout(column(controls, self.plot, self.caption, margin=6, grow=self.plot))
        for signal in (self.output.activated, self.axis.activated, self.measure.activated, self.log.clicked):
            signal.connect(self._refresh)
        self.plot.step_clicked.connect(lambda step: self.step_chosen.emit(self.output.value, self.axis.value, step))
        session.shown_changed.connect(self._refresh)

    def set_theme(self, theme: Theme) -> None:
        self.plot.set_theme(theme)
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        report = self._session.report
        self._asking.forget()
        if not report or not self.isVisible():
            return
        run, judgement, name = report.run, self._session.judgement, self.output.value
        if run.id != self._run_id:
            self._run_id = run.id
            self._say("")
            name = judgement.output_to_show(name) if judgement else name
        self.output.offer(output_titles(run, judgement), name)
        output = run.output(self.output.value)
        longest = max(range(len(output.shape)), key=output.shape.__getitem__, default=None)
        usual = longest if output.step_axis is None else output.step_axis
        same = self._showing == (run.case.target, output.name)
        self._showing = run.case.target, output.name
        self.axis.offer(dict(enumerate(output.axes)), self.axis.value if same else usual)

        checks = {each.candidate: check for each in report.judgements if (check := each.check(output.name))}
        if not checks or not output.shape or 0 in output.shape:
            self._say(f"{output.name} has no axis to follow." if checks else f"No candidate delivered {output.name}.")
            return
        first = next(iter(checks.values()))
        if self._by_noise != (by_noise := bool(first.limit.noise)):
            self._by_noise = by_noise
            self.measure.choose(usual_metric(self.measure.value, "noise" if by_noise else "ratio"))
        metric = self.measure.value
        subjects = tuple(Subject(run.id, output.name, name, c.against, c.limit, metric) for name, c in checks.items())
        # With an rtol each element has a limit of its own, which only the ratio can show as one line.
        limits = {
            name: {"ratio": 1.0, "noise": check.limit.noise, "absolute": check.limit.atol}[metric]
            for name, check in checks.items()
            if metric == "ratio" or (metric == ("noise" if check.limit.noise else "absolute") and not check.limit.rtol)
        }
        baseline = Subject(run.id, output.name, REFERENCE, TRUTH, first.limit, metric) if by_noise else None
        band = replace(baseline, metric="allowed") if baseline and metric == "absolute" else None
        request = DriftRequest(subjects, self.axis.value, band, baseline)
        look = partial(self._session.engines.look, run.case.device, request, Drift)
        self._asking.ask(look, partial(self._draw, limits, output.axes[self.axis.value]))

    def _say(self, text: str) -> None:
        self.plot.clear()
        self.caption.setText(text)

    def _draw(self, limits: dict[str, float], axis: str, drift: Drift) -> None:
        self.plot.draw(drift, limits, axis, f"worst {self.measure.currentText()}", self.log.isChecked())
        outcomes = (
            f"✓ {curve.candidate} stays within the limit."
            if curve.first_over is None
            else f"✗ {curve.candidate} is first past the limit at {axis} {curve.first_over:,}."
            for curve in drift.curves
        )
        self.caption.setText("    ".join(outcomes))
