"""A case's inputs: made by the op or replayed from a file, then cast, redrawn and laid out as the case asks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from kernelscope.engine.common.draw import Draw
from kernelscope.engine.common.nested import tensors_by_name, tensors_in
from kernelscope.engine.common.tensors import Inputs, cast_inputs, copy_inputs, is_castable, main_dtype
from kernelscope.engine.loading import addresses, constant_weights, variants
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.callables import keyword_only_names
from kernelscope.engine.loading.declaration import Stepped
from kernelscope.engine.loading.loaded import Loaded
from kernelscope.engine.loading.plan import Plan
from kernelscope.schema.case import RANDOM, Case
from kernelscope.schema.dtypes import TORCH_NAMES
from kernelscope.schema.errors import usage_error
from kernelscope.schema.variants import AS_GIVEN


class CaseInputs(NamedTuple):
    arguments: Arguments
    dtype: torch.dtype | None  # what a module's weights are cast to; None leaves them as written
    warnings: list[str]
    requires_grad: set[str]  # the input tensors that were marked so


def dtype_of(case: Case) -> torch.dtype | None:
    if case.dtype == AS_GIVEN:
        return None
    dtype = getattr(torch, TORCH_NAMES.get(str(case.dtype), str(case.dtype)), None)
    if not isinstance(dtype, torch.dtype):
        raise usage_error(f"PyTorch has no dtype {case.dtype!r}.")
    return dtype


def draw_for(case: Case, device: torch.device) -> Draw:
    return Draw(case.seed or 0, dtype_of(case) or torch.float32, device)


def make_inputs(plan: Plan, device: torch.device) -> Arguments:
    """Returns the arguments as and where the op makes them."""
    op = plan.loaded.op
    made = (op.presets[str(plan.case.preset)].inputs or op.inputs)(draw_for(plan.case, device), **plan.sizes)
    if not isinstance(made, Mapping | Arguments):
        raise usage_error(f"The inputs of {op.name} must be a dict of arguments by name, not a {type(made).__name__}.")
    inputs, keywords = made if isinstance(made, Arguments) else (dict(made), ())
    reference = op.reference.start if isinstance(op.reference, Stepped) else op.reference
    return Arguments(inputs, {*keywords, *plan.loaded.keyword_only, *keyword_only_names(reference)})


def prepare_inputs(plan: Plan) -> CaseInputs:
    loaded, case, replayed, dtype = plan.loaded, plan.case, plan.replayed, dtype_of(plan.case)
    if plan.arguments:
        return CaseInputs(
            plan.arguments, dtype or (None if replayed is None else main_dtype(plan.arguments.inputs)), [], set()
        )
    (inputs, keywords), warnings = make_inputs(plan, plan.device), []
    for name, table in addresses.tables_among(inputs).items():
        # A kernel cannot tell a tensor's dtype or strides from its address.
        if any(is_castable(each) and (case.layout != AS_GIVEN or dtype not in (None, each.dtype)) for each in table):
            raise usage_error(f"{name} holds the addresses of floats, which must keep their dtype and layout.")
        warnings.append(f"{name} holds addresses. It stands for the tensors there, which each call gets a copy of.")
    if replayed is not None and dtype is None and main_dtype(replayed) != (main_dtype(inputs) or torch.float32):
        dtype = main_dtype(replayed)
    if dtype and AS_GIVEN in loaded.info.dtypes:  # Other ops draw in the case's dtype themselves.
        inputs = cast_inputs(inputs, dtype)
    if replayed is not None:
        inputs = _replay(loaded, inputs, cast_inputs(replayed, dtype) if dtype else replayed, str(case.inputs))
    requires_grad = {name for name, each in tensors_by_name(inputs).items() if each.requires_grad}
    inputs = copy_inputs(inputs, None if loaded.callers_own else plan.device)
    if case.values != AS_GIVEN and not variants.redraw(inputs, case.values, case.seed or 0):
        warnings.append(f"No input holds floats, so the values {case.values!r} changed nothing.")
    if case.weights == RANDOM:
        constant_weights.redraw(constant_weights.among(inputs, (*case.in_place, *loaded.op.in_place)), case.seed or 0)
    if case.layout != AS_GIVEN:
        inputs, changed = variants.lay_out(inputs, case.layout)
        if not changed:
            warnings.append(f"No input can take the layout {case.layout!r}, so it changed nothing.")
    return CaseInputs(Arguments(inputs, keywords), dtype, warnings, requires_grad)


def _replay(loaded: Loaded, made: Inputs, replayed: Any, file: str) -> Inputs:
    """Puts saved values in place: by name any of them, or in order all the arguments or all the tensors among them."""
    names = list(made) or list(loaded.argument_names)
    tensors = [name for name in made if tensors_in(made[name])]
    if isinstance(replayed, Mapping):
        names += [name for name in loaded.keyword_only if name not in names]
    takes = f"{loaded.op.name} takes: {', '.join(names) or 'nothing'}."
    if isinstance(replayed, Mapping):  # A file may hold a note beside its tensors.
        replayed = {name: each for name, each in replayed.items() if name in names or not isinstance(each, str)}
    if isinstance(replayed, Mapping) and len(replayed) == 1 == len(tensors or names) and not set(replayed) & set(names):
        replayed = list(replayed.values())  # A lone tensor's name does not matter.
    if isinstance(replayed, Mapping):
        if unknown := [str(name) for name in replayed if name not in names]:
            raise usage_error(f"{file} holds {', '.join(unknown)}, but {takes}")
        given = {name: replayed[name] for name in names if name in replayed}
        positional = [name for name in given if name not in loaded.keyword_only]
        if not made and positional != names[: len(positional)]:
            raise usage_error(f"{file} leaves an argument out; {takes}")
    else:
        values = list(replayed) if isinstance(replayed, list | tuple) else [replayed]
        if not made:
            names += [f"input {position}" for position in range(len(names), len(values))]
        elif len(values) != len(names):
            names = tensors
            if len(values) not in (1, len(names)):
                raise usage_error(f"{file} holds {len(values)} values, but {takes}")
        given = dict(zip(names, values, strict=False))
    for name, value in given.items():
        _check_fit(loaded, name, made.get(name), value, file)
    return made | given


def _check_fit(loaded: Loaded, name: str, made: Any, given: Any, file: str) -> None:
    if not (isinstance(made, torch.Tensor) and isinstance(given, torch.Tensor)):
        return
    if is_castable(given) and not made.is_floating_point():
        raise usage_error(f"{name} must hold integers, but in {file} it holds floats.")
    if loaded.op.steps and made.shape != given.shape:  # The sizes count the steps, so the rest would go unchecked.
        shapes = f"{name} is {list(given.shape)} in {file}, but the sizes make it {list(made.shape)}"
        raise usage_error(f"{shapes}. Set the sizes to match.")
