"""A file in the convention of KernelBench and AKG, as an op: Model, its candidates, and functions that make inputs."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import Inputs
from kernelscope.engine.isolation.cuda_emulation import emulating_cuda, measuring
from kernelscope.engine.loading import addresses, callables
from kernelscope.engine.loading.borrowing import Borrowing
from kernelscope.engine.loading.built_in import built_in
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.constants import INIT, MAKERS
from kernelscope.engine.loading.declaration import Built, Op, Preset
from kernelscope.engine.loading.loaded import Loaded, describe
from kernelscope.engine.loading.user_files import UserFiles
from kernelscope.schema import targets
from kernelscope.schema.case import Case
from kernelscope.schema.errors import usage_error
from kernelscope.schema.variants import CASTS


def load_models(case: Case, files: UserFiles, home: ModuleType) -> Loaded:
    file, named_candidate = targets.split(case.target)
    assert file is not None
    reference_name = case.reference or callables.usual_reference(home)
    borrowed = reference_name in built_in() and reference_name not in vars(home)
    reference, its_module = None, None
    if reference_name and not borrowed:
        reference, its_module = callables.find(reference_name, files, home, as_reference=True)

    own = [name for name in callables.classes_in(home) + callables.functions_in(home) if name != reference_name]
    usual = [named_candidate] if named_candidate else _usual_candidates(home, own, reference_name)
    left_out: list[str] = []
    if borrowed and not named_candidate and "Model" in own and not {"ModelNew", "ModelTorch"} & {*own}:
        # Here Model is the kernel, and the other classes call the libraries that it was taken from.
        with files.sandboxes[None].copy().entered():
            missing = {name: callables.missing_package(vars(home)[name]) for name in usual if name != "Model"}
        usual = ["Model", *(name for name, package in missing.items() if not package)]
        left_out = [f"{name} was left out, since {each} is not installed." for name, each in missing.items() if each]
    found = {spec: callables.find(spec, files, home) for spec in dict.fromkeys([*usual, *case.candidates, *own])}
    modules = [each for each in (its_module, home, *(module for _, module in found.values())) if each]
    candidates = {spec: callables.as_code(code, *modules[:2], module) for spec, (code, module) in found.items()}
    first = next(iter(case.candidates or usual), None)
    maker = next((getattr(module, name) for module in modules for name in MAKERS if hasattr(module, name)), None)
    called = reference or (found[first][0] if first else None)

    run = next((each.run for each in modules if case.is_of_model and inspect.isfunction(vars(each).get("run"))), None)
    problem = None
    if reference_name is None:
        problem = f"{file} has no class Model to serve as the reference. Choose one with --reference. {_has(own)}"
    elif maker is None and not (case.inputs or run):
        problem = f"{file} has no get_inputs(). Add one, or replay saved tensors with --inputs."
    with files.sandboxes[None].copy().entered(), emulating_cuda():
        presets = _presets(maker, called, files.defaults)
    borrowing = None
    if borrowed:
        settings = partial(callables.constructor_arguments, called, *modules[:2], found[first][1] if first else None)
        borrowing = Borrowing(built_in()[str(reference_name)].op, candidates.get(first or ""), called, settings)
    op = Op(
        name=Path(file).stem,
        summary=(inspect.cleandoc(home.__doc__ or getattr(reference, "__doc__", None) or "")).partition("\n")[0],
        inputs=lambda draw, **sizes: _by_name(addresses.made_by(maker or list), called),
        reference=Built(borrowing.build) if borrowing else callables.as_code(reference, *modules),
        ties=borrowing.ties() if borrowing else {},
        candidates=candidates,
        sizes=files.sizes,
        presets=presets,
        dtypes=CASTS,
    )
    info = describe(
        op,
        case.target,
        spare=tuple(spec for spec in found if spec not in usual),
        references=tuple(callables.classes_in(home) + callables.functions_in(home)),
        reference=reference_name,
        every_preset=len(presets) > 1,
        problem=problem,
        constants=True,
        no_candidate=f"{file} has no class ModelNew. Name the candidate, or its file, with --candidate. {_has(own)}",
    )
    used = {name for each in modules for maker in (*MAKERS, INIT) for name in _globals_of(each, maker)}
    positional, keyword_only = callables.argument_names(called), callables.keyword_only_names(called)
    return Loaded(
        op,
        info,
        run=run,
        input_sizes=tuple(name for name in files.sizes if name in files.local_sizes or name.partition("[")[0] in used),
        resized=files.resized,
        optional_outputs=borrowing.optional_outputs() if borrowing else {},
        warnings=() if case.candidates else tuple(left_out),
        argument_names=(*positional, *keyword_only),
        keyword_only=(*keyword_only,),
    )


def makes_inputs(module: ModuleType) -> bool:
    return any(hasattr(module, name) for name in MAKERS)


def _usual_candidates(home: ModuleType, own: list[str], reference: str | None) -> list[str]:
    """Returns the classes that run unless others are named. A reference's does only if there is no other."""
    conventional = [name for name in own if name in targets.MODEL_CLASSES]
    kernels = [name for name in conventional if name != callables.usual_reference(home)]
    classes = [name for name in callables.classes_in(home) if name in own]
    return kernels or conventional or (classes if len(classes) == 1 and reference not in vars(home) else [])


def _has(names: list[str]) -> str:
    return f"It also has: {', '.join(names)}." if names else ""


def _globals_of(module: ModuleType, function: str) -> tuple[str, ...]:
    code = getattr(getattr(module, function, None), "__code__", None)
    return code.co_names if code else ()


def _by_name(arguments: Any, called: Any) -> Arguments:
    keywords: Inputs = {}
    if isinstance(arguments, Mapping):
        bound = callables.signature(called).bind(**arguments)
        bound.apply_defaults()
        keywords = {name: value for name, value in bound.kwargs.items() if name in arguments}
        arguments = bound.args
    elif arguments is None:
        raise usage_error("get_inputs() returned None, not a list of arguments.")
    positional = callables.by_name([arguments] if isinstance(arguments, torch.Tensor) else list(arguments), called)
    return Arguments(positional | keywords, tuple(keywords))


def _presets(maker: Callable[[], Any] | None, called: Any, sizes: Mapping[str, int]) -> dict[str, Preset]:
    """Returns a preset for each entry of get_inputs_dyn_list."""
    if maker is None or maker.__name__ != "get_inputs_dyn_list":
        return {"default": Preset(sizes)}
    try:
        with measuring():
            cases = list(maker())
    except Exception:  # Inputs that depend on their own values cannot be made without data.
        cases = list(maker())
    if not cases:
        raise usage_error("get_inputs_dyn_list() returned no cases.")

    def inputs(position: int, draw: Any, **_: Any) -> Arguments:
        return _by_name(addresses.made_by(lambda: list(maker())[position]), called)

    return {
        f"case-{position + 1}": Preset(
            sizes, " ".join(str(list(each.shape)) for each in tensors_in(arguments)), inputs=partial(inputs, position)
        )
        for position, arguments in enumerate(cases)
    }
