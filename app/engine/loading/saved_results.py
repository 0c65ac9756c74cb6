"""Saved tensors as an op whose implementations only hand over what their files hold."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelscope.engine.common.conversion import as_tensor
from kernelscope.engine.common.nested import OUT, leaves
from kernelscope.engine.loading import tensor_files
from kernelscope.engine.loading.declaration import Op
from kernelscope.engine.loading.loaded import Loaded, describe
from kernelscope.schema import targets
from kernelscope.schema.case import Case
from kernelscope.schema.errors import usage_error
from kernelscope.schema.variants import AS_GIVEN


def load_saved(case: Case) -> Loaded:
    reference = case.reference or case.target
    specs = list(dict.fromkeys([*case.candidates, *([case.target] if case.reference else [])]))
    files = [targets.split(spec)[0] or spec for spec in (reference, *specs)]
    for file in files:
        if not Path(file).is_file():
            raise usage_error(f"There is no file {file}.")
    op = Op(
        name=targets.short(reference),
        summary="Saved tensors; this file holds the expected ones.",
        inputs=lambda draw: {},
        reference=_reader(reference),
        candidates={spec: _reader(spec) for spec in specs},
        dtypes=(AS_GIVEN,),
    )
    no_candidate = f"Name the file to compare {op.name} with, or two tensors in it as FILE:NAME."
    files = [str(Path(file).resolve()) for file in files]
    info = describe(op, case.target, reference=reference, files=tuple(files), no_candidate=no_candidate)
    return Loaded(op, info, saved=True)


def _reader(spec: str) -> Callable[[], object]:
    def read() -> dict[str, Any]:
        file, name = targets.split(spec)
        held = {key: each for key, each in leaves(tensor_files.read(file or spec)) if each is not None}
        if name and name not in held:
            raise usage_error(f"{file} has no tensor named {name!r}. It has: {', '.join(held)}.")
        held = {name: held[name]} if name else held
        tensors = {key: as_tensor(each, f"{key} in {file}" if key != OUT else str(file)) for key, each in held.items()}
        if all(each is None for each in tensors.values()):
            raise usage_error(f"{file} holds no tensors.")
        return held | {key: each for key, each in tensors.items() if each is not None}

    return read
