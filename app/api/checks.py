"""The functions compare, check, check_model and assert_matches."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace as replace_fields

from kernelscope.api.options import case_fields, takes_options
from kernelscope.api.report import ComparisonReport, Report
from kernelscope.engine import checking, exceptions, two_results
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.common.weights import buffers, parameters
from kernelscope.engine.diagnosis.scheduler import run_experiments
from kernelscope.engine.isolation.torch_flags import TorchFlags
from kernelscope.engine.loading import callables, user_files
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.declaration import EVERY_INTEGER, Op
from kernelscope.engine.loading.loaded import Loaded, describe
from kernelscope.engine.loading.plan import Plan, plan_case
from kernelscope.engine.loading.targets import load
from kernelscope.schema import command_lines
from kernelscope.schema.case import DEFAULT_BUDGET, Case
from kernelscope.schema.choices import Numbers, UnknownOutputError, given_choice
from kernelscope.schema.errors import RunError
from kernelscope.schema.machine import CPU
from kernelscope.schema.rules import NOISE, REFERENCE, TRUTH, Choice
from kernelscope.schema.variants import AS_GIVEN, CASTS
from kernelscope.storage.run_file import SUFFIX, is_saved_run

_LONGEST_FILE_NAME = 100  # characters of a test's name


def compare(
    expected: Any, actual: Any, *, rule: str | None = None, atol: Numbers = None, rtol: Numbers = None
) -> Report:
    """Compares two tensors or NumPy arrays, alone or in containers. Their dtypes and devices may differ.

    `atol` and `rtol` are numbers, or mappings by output such as {"out[0]": 1}, where None stands for the rest.
    """
    choice = given_choice(rule, atol, rtol)
    if two_results.are_alike(expected, actual):
        with suppress(RunError, OSError, torch.OutOfMemoryError):  # The general way mends or reports these.
            return ComparisonReport(two_results.TwoResults(expected, actual, choice))
    op = Op(
        name=two_results.NAME,
        inputs=lambda draw: {},
        reference=lambda: expected,
        candidates={two_results.ACTUAL: lambda: actual},
        dtypes=(AS_GIVEN,),
    )
    loaded = _handed_over(op, callers_own=True, saved=True)
    return _run(Case(op.name, device=_device_of([expected, actual])), lambda: loaded, choice)


@takes_options
def check(
    reference: Callable[..., Any] | Op | str | os.PathLike[str],
    candidate: Callable[..., Any] | str | None = None,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    rule: str | None = None,
    atol: Numbers = None,
    rtol: Numbers = None,
    ties: Mapping[str, Callable[..., Any]] | Callable[..., Any] | None = None,
    explain: float = DEFAULT_BUDGET,
    **options: Any,
) -> Report:
    """Calls both on copies of the inputs and of `kwargs`. An Op, or a target as on the command line, makes its own.

    The other options are those of `kernelscope check`. `padding` also takes masks, by output or for the first one.
    `atol` and `rtol` are as in `compare`.
    """
    padding = options.get("padding")
    masks = {"": padding} if torch.is_tensor(padding) or callable(padding) else padding
    fields = case_fields(options | {"padding": None} if isinstance(masks, Mapping) else options)
    masks = masks if isinstance(masks, Mapping) else {}
    scores = {EVERY_INTEGER: ties} if callable(ties) else ties or {}
    named = {_name(candidate): candidate} if callable(candidate) else {}
    if isinstance(reference, Op | str | os.PathLike):
        if inputs or kwargs:
            raise TypeError("An op makes its own inputs; choose them with preset= and sizes=.")
        source = reference if isinstance(reference, Op) else os.fspath(reference)
    elif callable(reference) and named:
        source = _op_of(reference, inputs, kwargs or {})
    else:
        raise TypeError("check takes two callables and then their inputs. For two tensors, use compare.")
    callers_own, flags = callable(reference) and "device" not in fields, TorchFlags.current()
    if callers_own:
        fields["device"] = _device_of([inputs, kwargs, parameters(candidate)])
    case = Case(source if isinstance(source, str) else source.name, **fields)
    case = case.changed(candidates=(candidate,) if isinstance(candidate, str) else ())

    def loader() -> Loaded:
        loaded = load(case) if isinstance(source, str) else _handed_over(source, callers_own, flags=flags)
        op = loaded.op
        op = replace(
            op, candidates={**op.candidates, **named}, padding={**op.padding, **masks}, ties={**op.ties, **scores}
        )
        info = replace_fields(loaded.info, candidates=loaded.info.candidates | dict.fromkeys(named, ()))
        return replace(loaded, op=op, info=info, scripted=loaded.scripted or bool(named))

    case = case.changed(candidates=tuple(named) or case.candidates)
    return _run(case, loader, given_choice(rule, atol, rtol), explain, callers_own)


def check_model(
    reference: torch.nn.Module,
    candidate: torch.nn.Module,
    run: Callable[[Any], Any],
    *,
    call: str | None = None,
    seed: int = 0,
    precision: str | None = None,
    config: int | None = None,
    explain: float = DEFAULT_BUDGET,
) -> Report:
    """Judges each module on the reference's own inputs, while `run(model)` does a forward pass, generates or trains.

    `run` is called several times, and the models are put back as they were after each. With `call`, as in
    "layers.3.norm@5", only that module is checked, at that step.
    """
    if not (isinstance(reference, torch.nn.Module) and isinstance(candidate, torch.nn.Module) and callable(run)):
        raise TypeError("check_model takes two torch.nn.Modules, and a function that runs either.")
    if reference is candidate:
        raise ValueError("The reference and the candidate are one object. Copy the model before you patch it.")
    op = Op(
        name=_name(reference),
        inputs=lambda draw: {},
        reference=reference,
        candidates={"candidate": candidate},
        dtypes=(AS_GIVEN,),
    )
    loaded = replace(_handed_over(op, callers_own=True, flags=TorchFlags.current()), run=run)
    device = _device_of([parameters(reference), buffers(reference)])
    case = Case(op.name, device=device, seed=seed, precision=precision, config=config, layers=True, call=call)
    return _run(case, lambda: loaded, None, explain, callers_own=True)


def assert_matches(
    reference: Any, candidate: Any = None, *inputs: Any, save: str | os.PathLike[str] | None = None, **options: Any
) -> Report:
    """Does `check`, or `compare` for two tensors, and raises an AssertionError with the report unless it passes.

    It then saves the run as `save`, a .ksrun file or a folder, which the variable KERNELSCOPE_SAVE can also name.
    """
    __tracebackhide__ = True
    runs = callable(reference) or isinstance(reference, Op | str | os.PathLike)
    report = (
        check(reference, candidate, *inputs, **options) if runs else compare(reference, candidate, *inputs, **options)
    )
    if not report:
        raise AssertionError(
            str(report) + _saved(report, save or os.environ.get("KERNELSCOPE_SAVE"))
        ) from report._error
    return report


def _saved(report: Report, where: str | os.PathLike[str] | None) -> str:
    """Saves a run, and returns what to add to the message. A file that cannot be written hides no failure."""
    if not where or report._run is None:
        return ""
    path = Path(where).absolute()
    if not is_saved_run(path.name):
        test = os.environ.get("PYTEST_CURRENT_TEST", report._name).rpartition("::")[2].removesuffix(" (call)")
        path /= re.sub(r"[^\w.-]+", "_", test)[:_LONGEST_FILE_NAME].strip("_") + f"-{report._run.info.id[:6]}{SUFFIX}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        report.save(path)
    except OSError as error:
        return f"\nThe run could not be saved: {error}"
    return f"\nTo look at it: kernelscope {command_lines.quote(str(path))}"


def _op_of(reference: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Op:
    positional = callables.by_name(args, reference)
    if twice := positional.keys() & kwargs.keys():
        raise TypeError(f"{min(twice)!r} is given both among the inputs and in kwargs.")
    arguments = Arguments(positional | dict(kwargs), tuple(kwargs))
    return Op(
        name=_run_name(reference), inputs=lambda draw: arguments, reference=reference, candidates={}, dtypes=CASTS
    )


def _handed_over(op: Op, callers_own: bool, saved: bool = False, flags: TorchFlags | None = None) -> Loaded:
    return Loaded(op, describe(op, op.name), flags or TorchFlags.neutral(), saved, callers_own, scripted=True)


def _run(
    case: Case, loader: Callable[[], Loaded], choice: Choice, budget: float = 0.0, callers_own: bool = False
) -> Report:
    """Checks each case of a target in turn, and returns the first report that is no pass, or else the last."""
    with checking.engine_scope(case, callers_own):
        try:
            plans = [plan_case(loaded := loader(), case)]
            plans += [plan_case(loaded, case.changed(preset=each)) for each in plans[0].further]
            for plan in plans:
                if not (report := _report(plan, choice, budget)):
                    break
        except RunError as error:
            raise ValueError(str(error)) from None
        finally:
            if case.files():
                user_files.forget()
    return report


def _report(plan: Plan, choice: Choice, budget: float) -> Report:
    name, monitor = plan.loaded.op.name, Monitor()
    try:
        checking.start_device(plan.case.device, monitor)
        report, execution = checking.check(plan, monitor, choice)
    except BaseException as error:
        if exceptions.is_interrupt(error) or isinstance(error, UnknownOutputError):
            raise
        if isinstance(error, RunError):
            return Report(name, error.info, None, error.__cause__ or error)
        return Report(name, exceptions.describe(error), None, error)
    for candidate in report.awaiting_experiments() if budget else ():
        diagnosis = report.diagnoses[candidate]
        try:
            diagnosis = run_experiments(execution, candidate, diagnosis, budget)
        except RunError as error:  # The verdict stands, though the GPU is lost to this process.
            diagnosis = replace_fields(diagnosis, unfinished=error.info.message, preliminary=False)
        report = report.with_diagnoses({candidate: diagnosis})
    return Report(name, report, execution.run, next(iter(execution.raised), None))


def _device_of(value: Any) -> str:
    """Returns where to compare. Results from any device but a CUDA one are brought to the CPU."""
    return next((str(each.device) for each in tensors_in(value) if each.device.type == "cuda"), CPU)


def _run_name(reference: Any) -> str:
    """Names a run after its reference or, where that has no telling name, after the place where it is defined."""
    code = getattr(getattr(reference, "func", reference), "__code__", None)
    if _name(reference) != "candidate" or code is None:
        return _name(reference)
    return f"{Path(code.co_filename).stem.strip('<>')}_line_{code.co_firstlineno}"


def _name(code: Any) -> str:
    name = str(getattr(getattr(code, "func", code), "__name__", type(code).__name__))
    return "candidate" if name in (REFERENCE, TRUTH, NOISE, "<lambda>") else name
