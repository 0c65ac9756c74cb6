"""Turns what a case names into an op that is ready to run."""

from dataclasses import replace
from types import ModuleType

from msgspec.structs import replace as replace_fields

from kernelscope.engine.declaration import Op
from kernelscope.engine.no_gpu import pretending
from kernelscope.engine.sources import built_in, parts, user_files
from kernelscope.engine.sources.loaded import Loaded, describe
from kernelscope.engine.sources.model_files import load_models, makes_inputs
from kernelscope.engine.sources.saved_results import load_saved
from kernelscope.engine.sources.user_files import UserFiles
from kernelscope.engine.switches import Switches
from kernelscope.model import targets
from kernelscope.model.case import Case
from kernelscope.model.faults import refusal


def load(case: Case) -> Loaded:
    """Files are read afresh, and run."""
    user_files.forget()
    if targets.is_tensors(case.target):
        return load_saved(case)
    Switches(grad=True).apply(seed=case.seed or 0)
    with pretending(extensions=any(map(targets.is_code, (case.target, *case.candidates)))):
        loaded = _load_file(case) if targets.is_code(case.target) else _load_built_in(case)
    info = replace_fields(loaded.info, files=user_files.files_read())
    switches = Switches.current()
    Switches().apply()
    return replace(loaded, info=info, switches=switches)


def _load_built_in(case: Case) -> Loaded:
    loaded = built_in.named(case.target)
    return _recast(loaded.op, case, UserFiles(), None, loaded.info.gallery)


def _load_file(case: Case) -> Loaded:
    file, name = targets.split(case.target)
    assert file is not None
    # Whether it declares an op, with sizes of its own, must be known before it is run with other constants.
    declares = targets.declares_op(file)
    files = UserFiles(None if declares else case.sizes)
    home = files.module(file)
    ops = {key: value for key, value in vars(home).items() if isinstance(value, Op)}
    if ops and (declares or not parts.usual_reference(home)):
        if len(ops) > 1 and (name or "OP") not in ops:
            raise refusal(f"{file} declares {len(ops)} ops. Name one OP, or choose it as {file}:NAME.")
        return _recast(ops.get(name or "OP") or next(iter(ops.values())), case, files, home)
    borrowed = built_in.built_in().get(case.reference or "")
    if not borrowed or case.reference in vars(home) or makes_inputs(home) or case.inputs:
        return load_models(case, files, home)
    # The file brings only a candidate, so the built-in op supplies the inputs too.
    asked = replace_fields(case, reference=None, candidates=case.candidates or (case.target,))
    loaded = _recast(replace(borrowed.op, family=Op.family), asked, files, home)
    info = replace_fields(loaded.info, spare=tuple(borrowed.op.candidates), reference=case.reference)
    return replace(loaded, info=info)


def _recast(op: Op, case: Case, files: UserFiles, home: ModuleType | None, gallery: bool = False) -> Loaded:
    """A declared op, with any parts that the case gives to other code."""
    candidates = dict(op.candidates)
    for spec in case.candidates:
        if spec not in candidates and (targets.split(spec)[0] or (home and spec in vars(home))):
            candidates[spec] = parts.as_code(*parts.find(spec, files, home))
    reference = op.reference
    if case.reference and (targets.split(case.reference)[0] or (home and case.reference in vars(home))):
        reference = parts.as_code(*parts.find(case.reference, files, home, as_reference=True))
    elif case.reference and case.reference in op.candidates:
        reference = Loaded(op, describe(op, case.target)).code(case.reference)
    elif case.reference:
        reference = built_in.named(case.reference).op.reference
    references = tuple(op.candidates)
    op = replace(op, candidates=candidates, reference=reference)
    return Loaded(
        op, describe(op, case.target, gallery, reference=case.reference, references=references if home else ())
    )
