"""Judges two tensors where they lie. Nothing is called, so no guard or sandbox is needed, and findings can wait."""

import uuid
from typing import Any

import numpy as np
import torch

from kernelscope.engine.backends import machine
from kernelscope.engine.checking import own_code_scope
from kernelscope.engine.common.nested import OUT
from kernelscope.engine.common.tensors import is_plain
from kernelscope.engine.diagnosis.scheduler import preliminary_diagnoses
from kernelscope.engine.execution.contract import unnamed_axis
from kernelscope.engine.isolation.torch_flags import NEUTRAL_AS_TEXT
from kernelscope.engine.pipeline import ONLY_TWO_RESULTS
from kernelscope.engine.run import Run
from kernelscope.engine.verdict.judge import judge, under_rule_alone
from kernelscope.schema.case import Case
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.report import Environment, Implementation, OutputInfo, Report, RunInfo
from kernelscope.schema.rules import REFERENCE, Choice
from kernelscope.schema.saved import TensorKey
from kernelscope.schema.variants import AS_GIVEN

NAME, ACTUAL = "compare", "actual"
# Larger tensors that pass are not copied: that would take twice as long as comparing them, and is seldom needed.
MOST_COPIED_BYTES = 2**28
_FLOATS = {torch.float64, torch.float32, torch.float16, torch.bfloat16}
_INTEGERS = {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool}


def are_alike(expected: Any, actual: Any) -> bool:
    """Says whether these are two tensors that need no conversion, and whose form cannot be at fault."""
    if not all(isinstance(each, torch.Tensor) and is_plain(each) for each in (expected, actual)):
        return False
    dtypes = {expected.dtype, actual.dtype}
    is_here = expected.device == actual.device and expected.device.type in ("cpu", "cuda")
    return is_here and expected.shape == actual.shape and (dtypes <= _FLOATS or dtypes <= _INTEGERS)


class TwoResults:
    """Has its verdict from the start, by one pass over tensors that `are_alike`."""

    def __init__(self, expected: torch.Tensor, actual: torch.Tensor, choice: Choice) -> None:
        machine.describe()  # The first call tests the back ends, which needs the function modes.
        with own_code_scope(has_products=not expected.is_cuda):  # Only the pass for a CPU has any.
            if expected.is_cuda:  # A kernel on another stream may still be writing.
                torch.cuda.synchronize(expected.device)
            given = {REFERENCE: expected, ACTUAL: actual}
            tensors = {TensorKey("values", name, OUT): each.detach().contiguous() for name, each in given.items()}
            self.run = Run(_describe(expected), tensors)
            self.first = under_rule_alone(self.run, choice)
            self._is_borrowed = self.first.verdict == "pass" and self.run.nbytes > MOST_COPIED_BYTES
            for key, original in () if self._is_borrowed else zip(tensors, given.values(), strict=True):
                tensors[key] = _copy(tensors[key]) if original.is_contiguous() else tensors[key]

    def is_intact(self) -> bool:
        """Says whether the tensors still give the same metrics. A kernel's write leaves no other trace."""
        if not self._is_borrowed:
            return True
        with own_code_scope():
            again = under_rule_alone(Run(self.run.info, self.run.tensors), self.first.choice)
        return again.judgements == self.first.judgements

    def finished(self) -> Report:
        """Returns the report with its findings, and with what the default rule says."""
        if not self.is_intact():
            return self.first
        with own_code_scope(), machine.hooks_installed(callers_own=True):
            report = judge(self.run, self.first.choice)
            return report.with_diagnoses(preliminary_diagnoses(self.run, {}))


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """NumPy asks for huge pages, with which a large copy on the CPU takes a third of the time."""
    if tensor.is_cuda or not tensor.numel():
        return tensor.clone()
    memory = torch.from_numpy(np.empty(tensor.nbytes, np.uint8))
    return memory.view(tensor.dtype).view(tensor.shape).copy_(tensor)


def _describe(expected: torch.Tensor) -> RunInfo:
    found = machine.describe()
    device = next(each for each in found.devices if each.id == str(expected.device))
    axes = tuple(map(unnamed_axis, range(expected.dim())))
    output = OutputInfo(OUT, tuple(expected.shape), short_name(expected.dtype), axes)
    return RunInfo(
        id=uuid.uuid4().hex,
        name=NAME,
        case=Case(NAME, "default", dtype=AS_GIVEN, seed=0, device=device.id, candidates=(ACTUAL,)),
        rule=None,
        published={},
        baseline=None,
        outputs=(output,),
        implementations={name: Implementation(name, outputs=(OUT,)) for name in (REFERENCE, ACTUAL)},
        environment=Environment(device.name, False, found.versions, NEUTRAL_AS_TEXT),
        candidates=(ACTUAL,),
        no_truth=ONLY_TWO_RESULTS,
        scripted=True,
    )
