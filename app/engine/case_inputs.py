"""A case's inputs: made by the op or replayed from a file, then cast, redrawn and laid out as the case asks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from kernelscope.engine import variants
from kernelscope.engine.draw import Draw
from kernelscope.engine.inputs import Inputs, cast_inputs, copy_inputs, is_castable, main_dtype, tensors_in
from kernelscope.engine.nested import leaves
from kernelscope.engine.sources import tensor_files
from kernelscope.engine.sources.loaded import Loaded
from kernelscope.model.case import Case
from kernelscope.model.dtypes import TORCH_NAMES
from kernelscope.model.faults import refusal
from kernelscope.model.variants import AS_GIVEN


class CaseInputs(NamedTuple):
    inputs: Inputs
    dtype: torch.dtype | None  # what a module's weights are cast to; None leaves them as written
    warnings: list[str]
    tracked: set[str]  # those that required a gradient


def dtype_of(case: Case) -> torch.dtype | None:
    if case.dtype == AS_GIVEN:
        return None
    dtype = getattr(torch, TORCH_NAMES.get(str(case.dtype), str(case.dtype)), None)
    if not isinstance(dtype, torch.dtype):
        raise refusal(f"PyTorch has no dtype {case.dtype!r}.")
    return dtype


def draw_for(case: Case, device: torch.device) -> Draw:
    return Draw(case.seed or 0, dtype_of(case) or torch.float32, device)


def make_inputs(loaded: Loaded, case: Case, device: torch.device) -> Inputs:
    """As and where the op makes them."""
    op = loaded.op
    inputs = (op.presets[str(case.preset)].inputs or op.inputs)(draw_for(case, device), **case.sizes)
    if not isinstance(inputs, Mapping):
        raise refusal(f"The inputs of {op.name} must be a dict of arguments by name, not a {type(inputs).__name__}.")
    return dict(inputs)


def prepare_inputs(
    loaded: Loaded, case: Case, device: torch.device, captured: Any = None, given: Inputs | None = None
) -> CaseInputs:
    if given is not None:
        return CaseInputs(given, dtype_of(case) or (main_dtype(given) if captured is not None else None), [], set())
    inputs, dtype, warnings = make_inputs(loaded, case, device), dtype_of(case), []
    written_in = main_dtype(inputs) or torch.float32
    if captured is not None and dtype is None and main_dtype(captured) != written_in:
        dtype = main_dtype(captured)
    if dtype and AS_GIVEN in loaded.info.dtypes:  # other ops draw in the case's dtype themselves
        inputs = cast_inputs(inputs, dtype)
    if captured is not None:
        inputs = _replay(loaded, inputs, cast_inputs(captured, dtype) if dtype else captured, str(case.inputs))
    tracked = {name for name, leaf in leaves(inputs) if isinstance(leaf, torch.Tensor) and leaf.requires_grad}
    inputs = copy_inputs(inputs, None if loaded.in_place else device)
    if case.values != AS_GIVEN and not variants.redraw(inputs, case.values, case.seed or 0):
        warnings.append(f"No input holds floats, so the values {case.values!r} changed nothing.")
    if case.layout != AS_GIVEN:
        inputs, changed = variants.lay_out(inputs, case.layout)
        warnings += [] if changed else [f"No input can take the layout {case.layout!r}, so it changed nothing."]
    return CaseInputs(inputs, dtype, warnings, tracked)


def read_captured(case: Case) -> Any:
    captured = tensor_files.read(case.inputs) if case.inputs else None
    if case.inputs and not tensors_in(captured):
        raise refusal(f"{case.inputs} holds no tensors.")
    return captured


def _replay(loaded: Loaded, made: Inputs, captured: Any, file: str) -> Inputs:
    """By name, any of them; or in order, all the arguments or all the tensors among them."""
    names = list(made) or list(loaded.argument_names)
    tensors = [name for name in made if tensors_in(made[name])]
    takes = f"{loaded.op.name} takes: {', '.join(names) or 'nothing'}."
    if isinstance(captured, Mapping) and len(captured) == 1 == len(tensors or names) and not set(captured) & set(names):
        captured = list(captured.values())  # with one tensor on each side, its name does not matter
    if isinstance(captured, Mapping):
        if unknown := [str(name) for name in captured if name not in names]:
            raise refusal(f"{file} holds {', '.join(unknown)}, but {takes}")
        given = {name: captured[name] for name in names if name in captured}
        if not made and list(given) != names[: len(given)]:
            raise refusal(f"{file} leaves an argument out; {takes}")
    else:
        values = list(captured) if isinstance(captured, list | tuple) else [captured]
        if not made:
            names += [f"input {position}" for position in range(len(names), len(values))]
        elif len(values) != len(names):
            names = tensors
            if len(values) not in (1, len(names)):
                raise refusal(f"{file} holds {len(values)} values, but {takes}")
        given = dict(zip(names, values, strict=False))
    for name, value in given.items():
        _check_fit(loaded, name, made.get(name), value, file)
    return made | given


def _check_fit(loaded: Loaded, name: str, made: Any, given: Any, file: str) -> None:
    if not (isinstance(made, torch.Tensor) and isinstance(given, torch.Tensor)):
        return
    if is_castable(given) and not made.is_floating_point():
        raise refusal(f"{name} must hold integers, but in {file} it holds floats.")
    if loaded.op.steps and made.shape != given.shape:  # the sizes count the steps, and the rest would go unchecked
        shapes = f"{name} is {list(given.shape)} in {file}, but the sizes make it {list(made.shape)}"
        raise refusal(f"{shapes}. Set the sizes to match.")
