"""Chooses the cases of a suite."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernelscope.schema import targets
from kernelscope.schema.case import Case
from kernelscope.schema.errors import usage_error
from kernelscope.schema.ops import OpInfo

EVERY = "all"


def built_in(ops: Iterable[OpInfo], family: str | None) -> list[OpInfo]:
    """Returns a family's ops, or with no family all but the gallery. Any unique part of its name selects a family."""
    ops = list(ops)
    if family is None:
        return [op for op in ops if not op.gallery]
    families = list(dict.fromkeys(op.family for op in ops))
    wanted = family.lower()
    named = [each for each in families if each.lower() == wanted] or [
        each for each in families if wanted in each.lower()
    ]
    if len(named) != 1:
        raise usage_error(f"{family!r} names {len(named)} families, not one. There are: {', '.join(families)}.")
    return [op for op in ops if op.family == named[0]]


def in_folder(folder: str) -> list[Case]:
    """Returns a case for each file of a folder that holds a model or an op, without running any.

    A reference such as `add_torch.py` pairs with candidates such as `add_triton.py`.
    """
    try:
        paths = sorted(str(path) for path in Path(folder).glob("*.py") if path.is_file())
        classes = {path: targets.model_classes(path) for path in paths}
        declared = {path for path in paths if targets.declares_op(path)}
    except OSError as error:
        raise usage_error(f"{error.filename} cannot be read: {error.strerror}.") from None
    references = [path for path in paths if classes[path] in ({"Model"}, {"ModelTorch"})]
    partners: dict[str, list[str]] = {path: [] for path in paths if classes[path] or path in declared}
    for path in (path for path in paths if classes[path] and not classes[path] & {"Model", "ModelTorch"}):
        fitting = [each for each in references if Path(path).stem.startswith(_op_name(each)) or len(references) == 1]
        if fitting:
            partners[max(fitting, key=lambda each: len(_op_name(each)))].append(path)
            del partners[path]
    if not partners:
        raise usage_error(f"{folder} holds no .py file with a Model or an Op.")
    return [Case(path, candidates=tuple(candidates)) for path, candidates in partners.items()]


def _op_name(path: str) -> str:
    return re.sub(r"_(torch|ref|reference)$", "", Path(path).stem) + "_"


def expand(case: Case, op: OpInfo) -> list[Case]:
    """Returns the cases that "all", as its preset or its dtype, stands for."""
    presets: Sequence[str | None] = list(op.presets) if case.preset == EVERY else [case.preset]
    dtypes: Sequence[str | None] = op.dtypes if case.dtype == EVERY else [case.dtype]
    return [case.changed(preset=preset, dtype=dtype) for preset in presets for dtype in dtypes]


def shard(cases: Sequence[Case], which: str) -> list[Case]:
    """Returns one shard, such as "2/5". Cases are dealt in turn, so that one op's slow ones are shared out."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", which.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise usage_error(f"A shard is K/N, with K from 1 to N; not {which!r}.")
    return list(cases[int(match[1]) - 1 :: int(match[2])])
