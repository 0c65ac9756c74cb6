"""Which of the user's files must travel with a case. None of them is run to find out."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from kernelscope.schema.case import Case
from kernelscope.schema.errors import usage_error
from kernelscope.schema.formatting import byte_size

MOST_BYTES = 2**30
_C = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")


def files_of(case: Case) -> list[str]:
    """Returns a case's files, the modules beside them that they import, and the files that they name or include."""
    waiting = [Path(file).resolve() for file in case.files()]
    roots = [root for file in waiting for root in (file.parent, _package_root(file))]
    # On Windows two Paths that differ only in case are equal, and the worker needs each spelling.
    found: dict[str, int] = {}
    while waiting:
        if str(file := waiting.pop()) not in found and os.path.isfile(file):
            found[str(file)] = file.stat().st_size
            if sum(found.values()) > MOST_BYTES:
                raise usage_error(
                    f"With {file}, this case's files hold over {byte_size(MOST_BYTES)}: too much to send."
                )
            waiting += [Path(os.path.abspath(each)) for each in _needs(file, roots)]
    return list(found)


def _package_root(file: Path) -> Path:
    return next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)


def _needs(file: Path, roots: list[Path]) -> Iterator[Path]:
    if file.suffix in _C:
        yield from (
            file.parent / os.fsdecode(name) for name in re.findall(rb'#\s*include\s*"(.+?)"', file.read_bytes())
        )
    if file.suffix.lower() != ".py":
        return
    yield from (folder / "__init__.py" for folder in file.parents if _package_root(file) in folder.parents)
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # The engine will say where.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (path for each in names for root in roots for path in _modules(root, each.name))
            case ast.ImportFrom(module, names, level):
                for root in file.parents[level - 1 : level] if level else roots:
                    yield from (path for each in names for path in _modules(root, f"{module or ''}.{each.name}"))
            case ast.BinOp(op=ast.Div()) | ast.Call() | ast.Constant():
                # As in Path(__file__).parent / "csrc" / "kernel.cu". Nothing outside the file's folder is sent so.
                texts = [
                    each for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)
                ]
                parts = [str(each.value) for each in sorted(texts, key=lambda each: (each.lineno, each.col_offset))]
                named = Path(os.path.normpath(file.parent.joinpath(*parts))) if 0 < len(parts) < 6 else None
                if (
                    named
                    and file.parent in named.parents
                    and not named.relative_to(file.parent).parts[0].startswith(".")
                ):
                    yield named


def _modules(root: Path, name: str) -> Iterator[Path]:
    for part in filter(None, name.split(".")):
        yield from (root / f"{part}.py", root / part / "__init__.py")
        root /= part
