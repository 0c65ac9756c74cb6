"""Picks one candidate's code out of files that hold several."""

import ast
from typing import NamedTuple

from kernelscope.schema import paths
from kernelscope.schema.report import RunInfo

Key = tuple[str, str]  # a file, and a name at its top level


class _Definition(NamedTuple):
    text: str
    uses: frozenset[Key]
    is_jit: bool


def of_candidate(run: RunInfo, candidate: str, other: str) -> list[str]:
    """Returns the text of the candidate's kernels, of the definitions that launch them, and of all that these use.

    Two candidates may launch one kernel. A definition that has the name of either is then that one's alone.
    """
    known = {key: each for file in run.sources for key, each in _definitions(file, run.sources).items()}
    own, foreign = (
        {key for key in known if key[1].lower() == name.rpartition(":")[2].lower()} for name in (candidate, other)
    )
    wanted = (
        own | {(each.location.file, each.kernel) for each in run.implementations[candidate].launches} & known.keys()
    )
    while not own and (callers := {key for key, each in known.items() if each.uses & wanted} - wanted - foreign):
        wanted |= callers

    def needed_by(user: _Definition) -> set[Key]:
        # A launcher may choose among kernels, and only those that ran are wanted.
        return {key for key in user.uses & known.keys() if user.is_jit or not known[key].is_jit}

    while used := {name for key in wanted for name in needed_by(known[key])} - wanted:
        wanted |= used
    return list(dict.fromkeys(each.text for key, each in known.items() if key in wanted))


def _definitions(file: str, sources: dict[str, str]) -> dict[Key, _Definition]:
    try:
        body = ast.parse(sources[file]).body
    except (SyntaxError, ValueError, RecursionError):  # A source may be C++.
        return {}
    imported = {
        alias.asname or alias.name: (other, alias.name)
        for node in body
        if isinstance(node, ast.ImportFrom) and node.module
        for other in sources
        if paths.pure(other).match(node.module.replace(".", "/") + ".py")
        for alias in node.names
    }
    lines, found = sources[file].split("\n"), {}
    for node in body:
        names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined, first = [node.name], min(each.lineno for each in (node, *node.decorator_list))
        else:
            defined, first = [each.id for each in names if isinstance(each.ctx, ast.Store)], node.lineno
        uses = frozenset(imported.get(each.id, (file, each.id)) for each in names)
        is_jit = any(
            ast.unparse(each).partition("(")[0].endswith("jit") for each in getattr(node, "decorator_list", ())
        )
        for name in defined:
            found[file, name] = _Definition("\n".join(lines[first - 1 : node.end_lineno]), uses, is_jit)
    return found
