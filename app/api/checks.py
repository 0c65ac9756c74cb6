"""compare, check and assert_matches."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace as replace_fields

from kernelscope.api.report import Report
from kernelscope.engine import machine, switches
from kernelscope.engine.declaration import Op
from kernelscope.engine.explain import explain as as_fault
from kernelscope.engine.inputs import tensors_in
from kernelscope.engine.judging import judge
from kernelscope.engine.loading import load
from kernelscope.engine.progress import Monitor
from kernelscope.engine.runner import Runner
from kernelscope.engine.sources import parts
from kernelscope.engine.sources.loaded import Loaded, describe
from kernelscope.engine.weights import parameters
from kernelscope.engine.why.inquiry import investigate
from kernelscope.model.case import DEFAULT_BUDGET, Case
from kernelscope.model.faults import FaultError
from kernelscope.model.findings import Diagnosis
from kernelscope.model.machine import AUTO, CPU
from kernelscope.model.rules import NOISE, REFERENCE, TRUTH, Choice, given_choice
from kernelscope.model.saved import SUFFIX, is_saved_run
from kernelscope.model.sizes import Value
from kernelscope.model.variants import AS_GIVEN, CASTS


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
    return _run(lambda: (_own(op, in_place=True, saved=True), case), given_choice(rule, atol, rtol))


def check(
    reference: Callable[..., Any] | Op | str | os.PathLike[str],
    candidate: Callable[..., Any] | str | None = None,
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
    against: str | None = None,
    replay: str | None = None,
    device: Any = None,
    config: int | None = None,
    explain: float = DEFAULT_BUDGET,
) -> Report:
    """Runs both on copies of the inputs. An Op, or a target as on the command line, makes its own inputs."""
    # Padding is slices as on the command line; or masks, by output or for the first one.
    masks = {"": padding} if torch.is_tensor(padding) or callable(padding) else padding
    masks, slices = (masks, ()) if isinstance(masks, Mapping) else ({}, _several(padding))
    named = {_name(candidate): candidate} if callable(candidate) else {}
    case = Case("", preset, dict(sizes or {}), dtype and str(dtype), seed, str(device or AUTO), (), against, backward)
    case = case.changed(inputs=replay, values=values, layout=layout, precision=precision, padding=slices, config=config)
    case = case.changed(in_place=_several(in_place), candidates=(candidate,) if isinstance(candidate, str) else ())
    source: Op | str
    if isinstance(reference, Op | str | os.PathLike):
        if inputs:
            raise TypeError("An op makes its own inputs; choose them with preset= and sizes=.")
        source = reference if isinstance(reference, Op) else os.fspath(reference)
    elif callable(reference) and named:
        source = Op(
            name=_name(reference),
            inputs=lambda draw: parts.by_name(inputs, reference),
            reference=reference,
            candidates={},
            dtypes=CASTS,
        )
        case = case.changed(device=str(device or _device_of([inputs, parameters(candidate)])))
    else:
        raise TypeError("check takes two callables and then their inputs. For two tensors, use compare.")
    case = case.changed(target=source if isinstance(source, str) else source.name)

    def prepare() -> tuple[Loaded, Case]:
        loaded = load(case) if isinstance(source, str) else _own(source, in_place=callable(reference) and not device)
        op = loaded.op
        op = replace(
            op, candidates={**op.candidates, **named}, padding={**op.padding, **masks}, ties={**op.ties, **(ties or {})}
        )
        info = replace_fields(loaded.info, candidates=loaded.info.candidates | dict.fromkeys(named, ()))
        return replace(loaded, op=op, info=info, scripted=loaded.scripted or bool(named)), case.changed(
            candidates=tuple(named) or case.candidates
        )

    return _run(prepare, given_choice(rule, atol, rtol), explain)


def assert_matches(
    reference: Any, candidate: Any = None, *inputs: Any, save: str | os.PathLike[str] | None = None, **options: Any
) -> Report:
    """As `check`, or `compare` for two tensors, but raises an AssertionError with the report unless it passes.

    It then saves the run as `save`, a .ksrun file or a folder, which the variable KERNELSCOPE_SAVE can also name.
    """
    __tracebackhide__ = True
    runs = callable(reference) or isinstance(reference, Op | str | os.PathLike)
    report = check(reference, candidate, *inputs, **options) if runs else compare(reference, candidate, **options)
    if not report:
        raise AssertionError(
            str(report) + _saved(report, save or os.environ.get("KERNELSCOPE_SAVE"))
        ) from report._error
    return report


def _saved(report: Report, where: str | os.PathLike[str] | None) -> str:
    """What to add to the failure's message. A file that cannot be written must not hide the failure."""
    if not where or report._run is None:
        return ""
    path = Path(where).absolute()
    if not is_saved_run(path.name):
        test = os.environ.get("PYTEST_CURRENT_TEST", report._name).rpartition("::")[2].removesuffix(" (call)")
        path /= re.sub(r"[^\w.-]+", "_", test)[:100].strip("_") + f"-{report._run.info.id[:6]}{SUFFIX}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        report.save(path)
    except OSError as error:
        return f"\nThe run could not be saved: {error}"
    return f"\nTo look at it: kernelscope {shlex.quote(str(path))}"


def _own(op: Op, in_place: bool, saved: bool = False) -> Loaded:
    return Loaded(op, describe(op, op.name), switches.Switches.current(), saved, in_place, scripted=True)


def _run(prepare: Callable[[], tuple[Loaded, Case]], choice: Choice, budget: float = 0.0) -> Report:
    machine.prepare()
    with switches.restored():
        try:
            loaded, case = prepare()
            runners = [Runner(loaded, case, Monitor())]
            runners += [Runner(loaded, case.changed(preset=each), Monitor()) for each in runners[0].further]
        except FaultError as error:
            raise ValueError(str(error)) from None
        for runner in runners:  # of several cases, the first that does not pass
            if not (report := _report(runner, choice, budget)):
                break
        return report


def _report(runner: Runner, choice: Choice, budget: float) -> Report:
    try:
        run = runner.run({})
        report = judge(run, choice)
    except Exception as error:
        return Report(runner.op.name, as_fault(error), None, next(reversed(runner.errors.values()), error))
    for name in report.unexplained() if budget else ():
        try:
            diagnosis = investigate(runner, run, name, budget)
        except FaultError as error:  # the verdict stands, though the GPU is lost to this process
            diagnosis = Diagnosis(run.info.sides[name].causes, unfinished=error.fault.message)
        report = report.explained({name: diagnosis})
    return Report(runner.op.name, report, run, next(iter(runner.errors.values()), None))


def _several(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _device_of(value: Any) -> str:
    """Where to compare. Results from any device but a CUDA one are brought to the CPU."""
    return next((str(each.device) for each in tensors_in(value) if each.device.type == "cuda"), CPU)


def _name(code: Any) -> str:
    name = str(getattr(getattr(code, "func", code), "__name__", type(code).__name__))
    return "candidate" if name in (REFERENCE, TRUTH, NOISE, "<lambda>") else name
