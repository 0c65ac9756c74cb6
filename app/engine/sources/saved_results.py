"""Saved tensors as an op whose sides only hand over what their files hold."""

from collections.abc import Callable
from pathlib import Path

import torch

from kernelscope.engine.declaration import Op
from kernelscope.engine.nested import named_tensors
from kernelscope.engine.sources import tensor_files
from kernelscope.engine.sources.loaded import Loaded, describe
from kernelscope.model import targets
from kernelscope.model.case import Case
from kernelscope.model.faults import refusal
from kernelscope.model.variants import AS_GIVEN


def load_saved(case: Case) -> Loaded:
    reference = case.reference or case.target
    specs = list(dict.fromkeys([*case.candidates, *([case.target] if case.reference else [])]))
    files = [targets.split(spec)[0] or spec for spec in (reference, *specs)]
    for file in files:
        if not Path(file).is_file():
            raise refusal(f"There is no file {file}.")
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
    def read() -> dict[str, torch.Tensor]:
        file, name = targets.split(spec)
        tensors = named_tensors(tensor_files.read(file or spec))
        if not tensors:
            raise refusal(f"{file} holds no tensors.")
        if name and name not in tensors:
            raise refusal(f"{file} has no tensor named {name!r}. It has: {', '.join(tensors)}.")
        return {name: tensors[name]} if name else tensors

    return read
