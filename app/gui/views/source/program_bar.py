"""Fetches the values of the program behind the chosen element, and chooses the launch and the iteration."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSizePolicy, QSlider, QWidget

from kernelscope.gui.state.session import Session
from kernelscope.gui.widgets.basic import Dropdown, label, row, tip
from kernelscope.schema.errors import ErrorInfo, RunError
from kernelscope.schema.launches import Launch, chosen_configs
from kernelscope.schema.program_values import ProgramValues
from kernelscope.schema.report import Implementation, RunInfo
from kernelscope.worker.protocol import Inspect


class ProgramBar(QWidget):
    changed = Signal()  # the values
    stepped = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._query = session, session.latest_query()
        self._element: tuple[str, tuple[int, ...]] | None = None
        self.values: ProgramValues | None = None
        self.status, self.step_name = label(), label()
        self.status.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.step_name.setMinimumWidth(self.fontMetrics().horizontalAdvance("0" * 22))
        self.launch, self.slider = Dropdown("The launch whose values are shown"), QSlider(Qt.Orientation.Horizontal)
        self.slider.setAccessibleName("Loop iteration")
        self.slider.setToolTip("The loop iteration whose values are shown")
        self.slider.setFixedWidth(12 * self.fontMetrics().height())
        self.slider.setPageStep(1)
        self.setLayout(row(self.status, self.launch, self.slider, self.step_name, grow=self.status))
        self.launch.activated.connect(lambda: self.fetch(self._element, self.launch.value))
        self.slider.valueChanged.connect(self._step)
        self._show(None, "")

    @property
    def step(self) -> int:
        return self.slider.value()

    def fetch(self, element: tuple[str, tuple[int, ...]] | None, launch: int | None = None) -> None:
        session, self._element = self._session, element
        self._query.discard()
        report, candidate = session.report, session.candidate
        if not (
            report and candidate and element and (launches := _triton_launches(report.run.implementations[candidate]))
        ):
            self._show(None, "")
        elif not session.op:
            self._show(None, "The values inside the kernel need its code to run again, which this run cannot.")
        else:
            self._show(None, "Reading the values inside the kernel…")
            output, index = element
            case, shape = report.run.call_of(candidate), report.run.output(output).shape
            job = Inspect(case, chosen_configs(launches), output, shape, index, launch)
            self._query.submit(partial(self._inspect, job), partial(self._take, report.run, job))

    def _inspect(self, job: Inspect) -> tuple[ProgramValues | ErrorInfo]:
        """Wraps an error, which belongs in this bar and not in the window's."""
        try:
            return (self._session.engines.inspect(job, self._session.timeout),)
        except RunError as error:
            return (error.info,)

    def _take(self, run: RunInfo, job: Inspect, answer: tuple[ProgramValues | ErrorInfo]) -> None:
        if isinstance(values := answer[0], ErrorInfo):
            self._show(None, values.message)
        elif run.sources_differ(values.sources):
            self._show(None, "The kernel's file has changed since this run. Run it again to see its values.")
        else:
            program = f"program ({', '.join(map(str, values.program))})"
            program += f" of {values.launches[0]}" if len(values.launches) == 1 else ""
            nearest = "" if values.is_behind else ", the nearest to an element that none writes"
            smaller = f", for {job.output}{list(values.index)} at {values.sizes}" if values.sizes else ""
            self._show(values, f"Values in {program}{nearest}{smaller}. Click one for its tile.")

    def _show(self, values: ProgramValues | None, status: str) -> None:
        self.values = values
        self.status.setText(status)
        self.status.setToolTip(tip(status))
        self.setVisible(bool(status))
        self.launch.set_options(dict(enumerate(values.launches if values else ())), values and values.launch)
        self.launch.setVisible(self.launch.count() > 1)
        steps = len(values.steps) - 1 if values else 0
        for each in (self.slider, self.step_name):
            each.setVisible(steps > 0)
        if values:
            self.slider.setRange(min(1, steps), steps)
            self.slider.setEnabled(steps > 1)
            self._name_step()
        self.changed.emit()

    def _step(self) -> None:
        if self.values:
            self._name_step()
            self.stepped.emit()

    def _name_step(self) -> None:
        assert self.values
        self.step_name.setText(f"{self.values.steps[self.step]} ({self.step} of {len(self.values.steps) - 1})")


def _triton_launches(candidate: Implementation) -> list[Launch]:
    return [each for each in candidate.launches if each.language == "Triton"]
