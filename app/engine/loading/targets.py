"""Turns what a case names into an op that is ready to run."""

from dataclasses import replace
from types import ModuleType

from msgspec.structs import replace as replace_fields

from kernelscope.engine.isolation.torch_flags import TorchFlags
from kernelscope.engine.loading import built_in, callables, user_files
from kernelscope.engine.loading.declaration import Op
from kernelscope.engine.loading.loaded import Loaded, describe
from kernelscope.engine.loading.model_files import load_models, makes_inputs
from kernelscope.engine.loading.saved_results import load_saved
from kernelscope.engine.loading.user_files import UserFiles
from kernelscope.schema import targets
from kernelscope.schema.case import Case
from kernelscope.schema.errors import usage_error


def load(case: Case) -> Loaded:
    """Reads the case's files afresh, and runs them."""
    user_files.forget()
    if targets.is_tensors(case.target):
        return load_saved(case)
    file = targets.split(case.target)[0]
    # Whether a file declares an op, with sizes of its own, must be known before it is run with other constants.
    files = UserFiles(file, case.sizes if file and not targets.declares_op(file) else None, case.files())
    with TorchFlags.neutral().changed(grad=True).applied(case.seed or 0):
        loaded = _load_file(case, files) if file else _load_built_in(case, files)
        flags = TorchFlags.current()
    info = replace_fields(loaded.info, files=user_files.files_read())
    return replace(loaded, info=info, flags=flags, file_sandboxes=files.sandboxes)


def _load_built_in(case: Case, files: UserFiles) -> Loaded:
    loaded = built_in.named(case.target)
    return _with_overrides(loaded.op, case, files, None, loaded.info.gallery)


def _load_file(case: Case, files: UserFiles) -> Loaded:
    file, name = targets.split(case.target)
    assert file is not None
    home = files.module(file)
    ops = {key: value for key, value in vars(home).items() if isinstance(value, Op)}
    if ops and (targets.declares_op(file) or not callables.usual_reference(home)):
        if len(ops) > 1 and (name or "OP") not in ops:
            raise usage_error(f"{file} declares {len(ops)} ops. Name one OP, or choose it as {file}:NAME.")
        return _with_overrides(ops.get(name or "OP") or next(iter(ops.values())), case, files, home)
    borrowed = built_in.built_in().get(case.reference or "")
    if not borrowed or case.reference in vars(home) or makes_inputs(home) or case.inputs:
        return load_models(case, files, home)
    # The file brings only a candidate, so the built-in op supplies the inputs too.
    asked = replace_fields(case, reference=None, candidates=case.candidates or (case.target,))
    loaded = _with_overrides(replace(borrowed.op, family=Op.family), asked, files, home)
    info = replace_fields(loaded.info, spare=tuple(borrowed.op.candidates), reference=case.reference)
    return replace(loaded, info=info)


def _with_overrides(op: Op, case: Case, files: UserFiles, home: ModuleType | None, gallery: bool = False) -> Loaded:
    """Returns a declared op, with the reference and the candidates that the case names in place of its own."""
    candidates = dict(op.candidates)
    for spec in case.candidates:
        if spec not in candidates and (targets.split(spec)[0] or (home and spec in vars(home))):
            candidates[spec] = callables.as_code(*callables.find(spec, files, home))
    reference = op.reference
    if case.reference and (targets.split(case.reference)[0] or (home and case.reference in vars(home))):
        reference = callables.as_code(*callables.find(case.reference, files, home, as_reference=True))
    elif case.reference and case.reference in op.candidates:
        reference = Loaded(op, describe(op, case.target)).code(case.reference)
    elif case.reference:
        reference = built_in.named(case.reference).op.reference
    references = tuple(op.candidates)
    op = replace(op, candidates=candidates, reference=reference)
    return Loaded(
        op, describe(op, case.target, gallery, reference=case.reference, references=references if home else ())
    )
