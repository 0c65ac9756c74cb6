"""The tolerance that an assertion's two tensors need."""

import torch
from msgspec.structs import replace

from kernelscope.engine.assertions.operands import Operand
from kernelscope.engine.compare import compare
from kernelscope.engine.queries.tolerances import required_tolerance
from kernelscope.engine.run import Run
from kernelscope.schema.assertions import Assertion
from kernelscope.schema.rules import REFERENCE, Limit
from kernelscope.schema.tuning import round_up, suggest

_LEAST_ATOL = 1 / 64  # of what the rtol allows a typical value, for one that another seed brings near zero


def with_tolerances(assertion: Assertion, run: Run, candidate: Operand, reference: Operand) -> Assertion:
    """Takes the test's own tensors, since those of the run were made with TF32 off."""
    name = run.info.candidates[0]
    if not (outputs := run.info.implementations[name].outputs):
        return assertion
    own = expected = Run(run.info, run.tensors)
    for output, *pair in zip(outputs, candidate.values.values(), reference.values.values(), strict=False):
        known = run.values(REFERENCE, output)
        actual, wanted = (each.to(known.device).expand_as(known).contiguous() for each in pair)
        own = own.with_values(name, output, actual).with_values(REFERENCE, output, wanted)
        expected = expected.with_values(name, output, _as_expected(actual, wanted, run.noise(output, name)))
        expected = expected.with_values(REFERENCE, output, wanted)
    needs, metrics = required_tolerance(expected, name), [own.metrics(each, name, REFERENCE) for each in outputs]
    if suggestion := suggest([needs], []):
        found = suggestion.tolerance
        atol = max(found.atol, round_up(_LEAST_ATOL * found.rtol * needs.typical))
        assertion = replace(assertion, suggested=replace(found, atol=atol))
    if assertion.tolerance:  # Either of the two may be the one that the rtol follows.
        limits = [replace(Limit.of(assertion.tolerance), of_actual=each) for each in (False, True)]
        pairs = [(own.values(REFERENCE, each), own.values(name, each)) for each in outputs]
        within = not any(compare(*pair, limit).metrics.mismatched for pair in pairs for limit in limits)
        assertion = replace(assertion, within_tolerance=within)
    relative = max((each.rms / each.rms_expected for each in metrics if each.rms_expected), default=None)
    return replace(assertion, relative_rms=relative)


def _as_expected(actual: torch.Tensor, wanted: torch.Tensor, noise: torch.Tensor | None) -> torch.Tensor:
    """Raises each error to its expected rounding, since under another seed it may well be that."""
    if noise is None:
        return actual
    return torch.where((actual.double() - wanted.double()).abs() < noise, wanted.double() + noise, actual.double())
