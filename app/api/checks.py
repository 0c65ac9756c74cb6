"""compare, check and assert_matches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from kernelscope.api.report import Report
from kernelscope.engine import machine, switches
from kernelscope.engine.declaration import Op
from kernelscope.engine.explain import explain
from kernelscope.engine.inputs import tensors_in
from kernelscope.engine.judging import judge
from kernelscope.engine.progress import Monitor
from kernelscope.engine.runner import Runner
from kernelscope.engine.sources import parts
from kernelscope.engine.sources.loaded import Loaded, describe
from kernelscope.engine.weights import parameters
from kernelscope.model.case import Case
from kernelscope.model.faults import FaultError
from kernelscope.model.machine import AUTO, CPU
from kernelscope.model.rules import NOISE, REFERENCE, TRUTH, Choice, given_choice
from kernelscope.model.sizes import Value
from kernelscope.model.variants import AS_GIVEN

_DTYPES = (AS_GIVEN, "fp32", "fp16", "bf16", "fp64")


def compare(
    expected: Any, actual: Any, *, rule: str | None = None, atol: float | None = None, rtol: float | None = None
) -> Report:
    """Two tensors or NumPy arrays, or dicts, lists or tuples of them. Their dtypes and devices may differ."""
    op = Op(
        name="compare",
        inputs=lambda draw: {},
        reference=lambda: expected,
        candidates={"actual": lambda: actual},
        dtypes=(AS_GIVEN,),
    )
    case = Case(op.name, device=_device_of([expected, actual]))
    return _run(op, case, given_choice(rule, atol, rtol), saved=True, in_place=True)


def check(
    reference: Callable[..., Any] | Op,
    candidate: Callable[..., Any] | None = None,
    *inputs: Any,
    rule: str | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    backward: bool = False,
    seed: int | None = None,
    dtype: Any = None,
    values: str = AS_GIVEN,
    layout: str = AS_GIVEN,
    precision: str | None = None,
    in_place: Sequence[str] = (),
    padding: Any = (),
    ties: Mapping[str, Callable[..., Any]] | None = None,
    preset: str | None = None,
    sizes: Mapping[str, Value] | None = None,
    device: Any = None,
) -> Report:
    """Runs both on copies of the inputs. Given an Op, runs its own candidates, or this one, on its own inputs."""
    if isinstance(reference, Op):
        if inputs:
            raise TypeError("An Op makes its own inputs; choose them with preset= and sizes=.")
        own = {_name(candidate): candidate} if candidate is not None else {}
        op = replace(reference, candidates={**reference.candidates, **own})
        chosen, device = tuple(own), device or AUTO
    else:
        if not (callable(reference) and callable(candidate)):
            raise TypeError("check takes two callables and then their inputs. For two tensors, use compare.")
        op = Op(
            name=_name(reference),
            inputs=lambda draw: parts.by_name(inputs, reference),
            reference=reference,
            candidates={_name(candidate): candidate},
            dtypes=_DTYPES,
        )
        chosen = ()
    where = str(device or _device_of([inputs, parameters(candidate)]))
    case = Case(op.name, preset, dict(sizes or {}), dtype and str(dtype), seed, where, chosen, None, backward)
    # Slices as on the command line; or masks, by output or for the first one.
    masks = (
        {"": padding}
        if torch.is_tensor(padding) or callable(padding)
        else padding
        if isinstance(padding, Mapping)
        else {}
    )
    op = replace(op, padding={**op.padding, **masks}, ties={**op.ties, **(ties or {})})
    declared = {"precision": precision, "in_place": _several(in_place), "padding": () if masks else _several(padding)}
    case = case.changed(values=values, layout=layout, **declared)
    return _run(op, case, given_choice(rule, atol, rtol), in_place=device is None)


def assert_matches(reference: Any, candidate: Any = None, *inputs: Any, **options: Any) -> Report:
    """As `check`, or `compare` for two tensors, but raises an AssertionError with the report unless it passes."""
    __tracebackhide__ = True
    runs = callable(reference) or isinstance(reference, Op | str)
    report = check(reference, candidate, *inputs, **options) if runs else compare(reference, candidate, **options)
    if not report:
        raise AssertionError(str(report)) from report._error
    return report


def _run(op: Op, case: Case, choice: Choice, **traits: bool) -> Report:
    machine.prepare()
    with switches.restored():
        try:
            loaded = Loaded(op, describe(op, op.name), switches.Switches.current(), **traits)  # type: ignore[arg-type]
            runner = Runner(loaded, case, Monitor())
        except FaultError as error:
            raise ValueError(str(error)) from None
        try:
            run = runner.run({})
            result = judge(run, choice)
        except Exception as error:
            return Report(op.name, explain(error), None, next(reversed(runner.errors.values()), error))
        return Report(op.name, result, run, next(iter(runner.errors.values()), None))


def _several(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _device_of(value: Any) -> str:
    """Where to compare. Results from any device but a CUDA one are brought to the CPU."""
    return next((str(each.device) for each in tensors_in(value) if each.device.type == "cuda"), CPU)


def _name(code: Any) -> str:
    name = str(getattr(getattr(code, "func", code), "__name__", type(code).__name__))
    return "candidate" if name in (REFERENCE, TRUTH, NOISE, "<lambda>") else name
