"""Runs one model on its own, and keeps a sketch of each module's output at each step."""

import tempfile
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from kernelscope.engine import exceptions
from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.common.conversion import Tensors, named_tensors
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.templates import Template
from kernelscope.engine.loading.call import State
from kernelscope.engine.models import sketches, thresholds
from kernelscope.engine.models.intercepting import Watcher
from kernelscope.engine.models.logits import LogitLog
from kernelscope.engine.models.optimizers import OptimizerLog
from kernelscope.engine.models.sketches import Sketch
from kernelscope.engine.models.state import ModelState
from kernelscope.schema.errors import RunError
from kernelscope.schema.models import OPTIMIZER, CallId

_MOST_WAITING = 256  # sketches on the device
_MOST_RESULTS = 2**12  # tensors that a run returns


@dataclass
class Side:
    """The reference or the candidate, and how it is run."""

    label: str
    model: nn.Module
    run: Callable[[nn.Module], Any]
    process: State
    monitor: Monitor
    state: ModelState = field(init=False)

    def __post_init__(self) -> None:
        self.state = ModelState(self.model)

    @contextmanager
    def running(self, title: str, watcher: Watcher) -> Iterator[None]:
        self.monitor.begin(title, implementation=self.label)
        try:
            with self.process.applied(), self.state.fresh(), watcher.watching():
                yield
        except Exception as error:
            raise RunError(exceptions.describe(error, self.label, self.monitor.last_launch)) from error


class Form(NamedTuple):
    """The tensors of a module's first call."""

    shapes: tuple[tuple[torch.Size, ...], tuple[torch.Size, ...]]  # of those that go in, and that come out
    dtypes: tuple[torch.dtype, ...]


class OwnRun(Watcher):
    def __init__(self, side: Side) -> None:
        super().__init__(side.model)
        self.side = side
        self.forms: dict[str, Form] = {}  # in the order of the first calls
        self.callers: dict[str, str | None] = {}  # the module within which each was first called
        self.outputs: dict[CallId, Sketch] = {}  # in the order in which the calls ended
        self.ids: dict[str, list[CallId]] = {}  # by module, in the order of its calls
        self.results: dict[str, Sketch] = {}  # of the floats that the run returns
        self.series: dict[str, tuple[float, ...]] = {}
        self.kernels: set[str] = set()
        self.steps = 1
        self._folder = tempfile.TemporaryDirectory(prefix="kernelscope-logits-")
        sizes = {each.num_embeddings for each in side.model.modules() if isinstance(each, nn.Embedding)}
        self.logits, self.optimizer = LogitLog(Path(self._folder.name), sizes), OptimizerLog(side.model)
        self._ended: list[tuple[str, int]] = []  # each call, with how many had begun before it
        self._begun, self._counts = 0, Counter[str]()
        self._sketches: list[Sketch] = []
        self._waiting = sketches.Queue()
        self._recorder = LaunchRecorder()

    def make(self, title: str) -> "OwnRun":
        with self.side.running(title, self), recording(self._recorder):
            result = named_tensors(self.side.run(self.model)).tensors
        self.logits.flush()
        self._number_steps(self._sketches + self._waiting.drained())
        floats = _stacked({name: each for name, each in result.items() if each.is_floating_point()})
        self.results = dict(zip(floats, sketches.to_host(list(map(sketches.sketch_of, floats.values()))), strict=True))
        self.series = {
            name: tuple(each.tolist())
            for name, each in floats.items()
            if each.dim() == 1 and 1 < len(each) <= max(2, self.steps + 1)
        }
        return self

    def close(self) -> None:
        self._folder.cleanup()

    def on_call(self, module: nn.Module, call: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, begun = self.names[module], self._begun
        self._begun += 1
        self.side.monitor.tick()
        if is_first := name not in self.callers:
            self.callers[name] = self.names[self.open[-2]] if len(self.open) > 1 else None
            given = list(Template.of((args, kwargs))[1].values())
            shapes, dtypes = tuple(each.shape for each in given), tuple(each.dtype for each in given)
        result = self.result_of(module, call, args, kwargs)
        made = {result.__class__.__name__: result} if isinstance(result, torch.Tensor) else Template.of(result)[1]
        if is_first:
            self.forms[name] = Form(
                (shapes, tuple(each.shape for each in made.values())),
                (*dtypes, *(each.dtype for each in made.values())),
            )
        self._counts[name] += 1
        if self._counts[name] <= thresholds.CALLS_WATCHED_FOR_STATE:
            self.side.state.note_changes(module)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            self.logits.note(module, args, made)
            self._keep(name, begun, _main_output(made))
        return result

    def result_of(self, module: nn.Module, call: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        """A subclass may give another result than the module's own."""
        return call()

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.side.state.note_optimizer(optimizer)
        self.optimizer.note(optimizer)

    def after_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.optimizer.is_followed(optimizer):
            self.optimizer.note_state(optimizer)
            self.callers.setdefault(OPTIMIZER, None)
            self._begun += 1
            parts = [sketches.sketch_of(each)[: sketches.SUMS] for each in self.model.parameters()]
            self._keep(OPTIMIZER, self._begun - 1, torch.cat([each.to(parts[0].device) for each in parts]))

    def _keep(self, name: str, begun: int, output: torch.Tensor) -> None:
        self._ended.append((name, begun))
        self._waiting.add(output)
        self.kernels.update(each.kernel for each in self._recorder.launches)
        self._recorder.launches.clear()
        if len(self._waiting) >= _MOST_WAITING:
            self._sketches += self._waiting.drained()
            self.side.monitor.still_working()

    def _number_steps(self, found: Sequence[Sketch]) -> None:
        """A step ends with the optimizer's. Without one, it begins with a call of what is called as often as most."""
        counts = Counter(name for name, _ in self._ended)
        if OPTIMIZER in counts:
            bounds = [begun + 1 for name, begun in self._ended if name == OPTIMIZER]
        else:
            usual = max(Counter(counts.values()).items(), key=lambda each: each[::-1], default=(0, 0))[0]
            clock = next((name for name in self.callers if counts[name] == usual), None)
            bounds = sorted(begun for name, begun in self._ended if name == clock)[1:]
        seen, ids = Counter[tuple[str, int]](), {}
        for name, begun in sorted(self._ended, key=lambda each: each[1]):
            step = bisect_right(bounds, begun)
            ids[begun] = CallId(name, step, seen[name, step])
            seen[name, step] += 1
            self.ids.setdefault(name, []).append(ids[begun])
        self.outputs = {ids[begun]: each for (_, begun), each in zip(self._ended, found, strict=True)}
        self.steps = 1 + max((each.step for each in self.outputs), default=0)
        self._ended, self._sketches = [], []


def _main_output(made: Tensors) -> torch.Tensor:
    floats = (each for each in made.values() if each.is_floating_point())
    return next(floats, next(iter(made.values()), torch.zeros(0)))


def _stacked(results: Tensors) -> Tensors:
    """Makes one tensor of each list of numbers, such as the losses of a training loop."""
    groups: dict[str, list[torch.Tensor]] = {}
    for name, each in list(results.items())[:_MOST_RESULTS]:
        is_item = each.numel() == 1 and name.endswith("]")
        groups.setdefault(name.rpartition("[")[0] if is_item else name, []).append(each.detach())
    return {
        name: torch.stack([each.reshape(()).double().cpu() for each in group]) if len(group) > 1 else group[0]
        for name, group in groups.items()
    }
