"""Calls an implementation again and again, as a training loop would: seeded once, or with a new seed argument."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.tensors import Inputs
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.isolation.torch_flags import GeneratorStates
from kernelscope.engine.loading.call import Call

_SEED = re.compile("seed|rng|philox", re.IGNORECASE)
_SEEDS = 2**30  # A kernel may add to a seed in 32 bits.


def seed_arguments(inputs: Inputs) -> list[str]:
    def is_integer(value: Any) -> bool:
        return type(value) is int or (isinstance(value, torch.Tensor) and value.dtype in (torch.int32, torch.int64))

    return [name for name, each in inputs.items() if _SEED.search(name) and is_integer(each)]


def result_of(harness: Harness, call: Call, *within: Any) -> Tensors:
    found = harness.run(call, recording(LaunchRecorder(full_precision=harness.plan.full_precision)), *within)
    return {name: comparable(each, harness.device) for name, each in found.items()}


def reseeded(call: Call, stream: int) -> Call:
    """Returns the call under another of PyTorch's seeds, which still follows from the case's."""
    seed = int(np.random.default_rng([call.state.seed, stream]).integers(_SEEDS))
    return replace(call, state=replace(call.state, seed=seed))


def samples(harness: Harness, call: Call, stream: int) -> Iterator[Tensors]:
    """Yields results without end. Those of two streams are independent."""
    call, states = reseeded(call, stream), list[GeneratorStates]()
    seeds, names = np.random.default_rng(call.state.seed), seed_arguments(call.inputs)

    @contextmanager
    def continuing() -> Iterator[None]:
        if states:
            states.pop().restore()
        yield
        states.append(GeneratorStates.current())

    def fresh(old: Any) -> Any:
        if isinstance(old, int):
            return int(seeds.integers(_SEEDS))
        return torch.as_tensor(seeds.integers(_SEEDS, size=old.shape)).to(old)

    while True:
        harness.monitor.tick()
        harness.monitor.still_working()
        inputs = call.inputs | {name: fresh(call.inputs[name]) for name in names}
        yield result_of(harness, call.with_inputs(inputs), continuing())
