"""The unit of work: one callable, with its arguments and the state under which it runs."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from kernelscope.engine.backends.recorder import Configs, pinning
from kernelscope.engine.common import weights
from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import tensors_by_name
from kernelscope.engine.common.tensors import Inputs
from kernelscope.engine.isolation.cuda_emulation import emulating_cuda
from kernelscope.engine.isolation.sandbox import Sandbox
from kernelscope.engine.isolation.torch_flags import TorchFlags
from kernelscope.engine.loading.declaration import Stepped


class Arguments(NamedTuple):
    """A call's arguments by name, in order, and the names of those that are passed as keywords."""

    inputs: Inputs
    keywords: Collection[str] = ()


@dataclass(frozen=True)
class State:
    """All in the process on which a call's result may depend."""

    seed: int
    flags: TorchFlags
    sandbox: Sandbox
    configs: Configs = None

    @contextmanager
    def applied(self) -> Iterator[None]:
        with self.sandbox.entered(), self.flags.applied(self.seed), emulating_cuda(), pinning(self.configs):
            yield


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any] | Stepped  # a module brings its parameters and buffers
    args: Inputs  # the positional arguments, in order, under the names by which reports know them
    kwargs: Inputs
    state: State
    requires_grad: Collection[str] = ()  # the input tensors that the caller had marked so
    restores_buffers: bool = True

    @property
    def inputs(self) -> Inputs:
        return self.args | self.kwargs

    def with_inputs(self, inputs: Inputs) -> "Call":
        """Returns the call with other arguments. Each is passed as the one of its name was."""
        args = {name: value for name, value in inputs.items() if name not in self.kwargs}
        return replace(self, args=args, kwargs={name: value for name, value in inputs.items() if name not in args})

    def in_full_precision(self) -> "Call":
        return replace(self, state=replace(self.state, flags=self.state.flags.in_full_precision()))

    def weights(self) -> Tensors:
        """Returns a module's parameters and buffers, by name."""
        return self._apart_from_inputs(weights.held(self.function))

    def parameters(self) -> Tensors:
        return self._apart_from_inputs(weights.parameters(getattr(self.function, "__self__", self.function)))

    def buffers(self, persistent: bool = False) -> Tensors:
        return self._apart_from_inputs((weights.persistent_buffers if persistent else weights.buffers)(self.function))

    @contextmanager
    def continued(self) -> Iterator["Call"]:
        """Gives a call that goes on from where the last one left a module's buffers, until the block ends."""
        with weights.buffers_restored(self.function):
            yield replace(self, restores_buffers=False)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Puts the state in force, and afterwards puts back a module's buffers."""
        with weights.buffers_restored(self.function if self.restores_buffers else None), self.state.applied():
            yield

    def _apart_from_inputs(self, named: dict[str, torch.Tensor]) -> Tensors:
        taken = tensors_by_name(self.inputs) if named else {}
        return {f"self.{name}" if name in taken else name: each for name, each in named.items()}
