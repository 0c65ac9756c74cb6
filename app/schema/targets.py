"""What a user can name: a built-in op, a Python file or a file of tensors, perhaps with ":NAME" for a part of it."""

import re
from collections.abc import Sequence
from pathlib import Path

from kernelscope.schema import paths

TENSOR_SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors")
# In the order in which they are offered as candidates.
MODEL_CLASSES = ("ModelNew", "ModelVLLM", "ModelSGLang", "ModelSglang", "Model", "ModelTorch")


def split(spec: str) -> tuple[str | None, str | None]:
    """Returns the file and the name in it; either may be absent."""
    if _is_file_name(spec):
        return spec, None
    for colon in re.finditer(":", spec):  # The name of a tensor may hold colons too.
        if _is_file_name(spec[: colon.start()]):
            return spec[: colon.start()], spec[colon.end() :]
    return None, spec


def is_code(spec: str) -> bool:
    return (split(spec)[0] or "").lower().endswith(".py")


def is_tensors(spec: str) -> bool:
    return (split(spec)[0] or "").lower().endswith(TENSOR_SUFFIXES)


def absolute(spec: str) -> str:
    file, name = split(spec)
    return spec if file is None else _join(str(Path(file).resolve()), name)


def short(spec: str) -> str:
    file, name = split(spec)
    return spec if file is None else _join(paths.pure(file).name, name)


def as_pair(specs: Sequence[str]) -> tuple[str, str] | None:
    """Returns the reference's file and the candidate's, if the two make one comparison. Neither is run."""
    if len(specs) != 2:
        return None
    first, second = specs
    if is_tensors(first) and is_tensors(second):
        return first, second
    if not all(is_code(spec) and Path(spec).is_file() for spec in specs):
        return None
    one, other = (model_classes(spec) for spec in specs)
    if len(one) != 1 or not other:
        return (second, first) if len(other) == 1 and one and other <= {"Model", "ModelTorch"} else None
    if one <= {"Model", "ModelTorch"} and other != {"ModelTorch"}:
        return first, second
    return (second, first) if other in ({"Model"}, {"ModelTorch"}) else None


def model_classes(path: str) -> set[str]:
    return {name.decode() for name in re.findall(rb"\bclass\s+(\w+)", Path(path).read_bytes())} & set(MODEL_CLASSES)


def declares_op(path: str) -> bool:
    """Says whether a file declares an op, without running it."""
    return Path(path).is_file() and bool(re.search(rb"\bOp\(|^OP\b", Path(path).read_bytes(), re.MULTILINE))


def _is_file_name(text: str) -> bool:
    return text.lower().endswith((".py", *TENSOR_SUFFIXES))


def _join(file: str, name: str | None) -> str:
    return f"{file}:{name}" if name else file
