"""The names and expressions that an edit can use at one statement, by what they were seen to hold."""

import ast
import difflib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from kernelscope.engine.repair.phrases import Phrase, phrase_of
from kernelscope.engine.tracing.probes import Kind, Probes
from kernelscope.engine.tracing.source import Function, Splice, Syntax, callee_name, names_in

Choices = list[tuple[float, Phrase]]  # with probabilities that add up to one
_FEW_LINES = 3
# These factors weight a name.
_HINTED = 8.0  # The evidence points to it, as to one that nothing reads.
_NEARBY = 2.0  # It is set or read within a few lines.
_DERIVED = 0.3  # It is a shape or a stride that the code does not mention, or has another shape than what it replaces.
_SIMILAR = 12.0  # It is spelt nearly as the name that it replaces.


class Term(NamedTuple):
    phrase: Phrase
    kind: Kind
    weight: float
    varies: bool  # It is an index, and not a size or a stride.


class Scope:
    def __init__(
        self, function: Function, statement: Syntax, probes: Probes, hints: Collection[str], written: Collection[str]
    ) -> None:
        """`hints` are names that a fix is likely to use, and `written` those of tensors that a kernel writes to."""
        self._written = written
        self.function, self._kinds = function, probes.kinds
        parameters = {each.arg: each for each in function.parameters}
        stored = sorted(names_in(function.tree, ast.Store), key=lambda each: each.lineno)
        local = {*parameters, *(each.id for each in stored)}
        read = names_in(function.tree)
        known: dict[str, Syntax] = {each.id: each for each in read if each.id not in local and each in self._kinds}
        known |= {name: each for name, each in parameters.items() if each in self._kinds}
        known |= {each.id: each for each in stored if each.lineno < statement.lineno and each in self._kinds}
        nearby = {each.id for each in (*stored, *read) if abs(each.lineno - statement.lineno) <= _FEW_LINES}
        self.names = [
            Term(
                Phrase(name),
                self._kinds[node],
                (_HINTED if name in hints else 1) * (_NEARBY if name in nearby else 1),
                function.is_kernel and not (name in parameters or self._kinds[node].constant),
            )
            for name, node in known.items()
        ]
        # Whatever the function spells out elsewhere may be missing here.
        elsewhere: dict[str, Term] = {}
        usable = known.keys() | {"tl", "triton", "len"}
        for node in (each for each in function.parents if each in self._kinds and each.lineno == each.end_lineno):
            is_term = isinstance(node, ast.BinOp | ast.Compare) or not (
                function.is_kernel or isinstance(node, ast.Name | ast.Constant)
            )
            if is_term and {each.id for each in names_in(node)} <= usable:
                elsewhere.setdefault(
                    function.file.text(node), Term(phrase_of(function, node), self._kinds[node], 1, True)
                )
        self.expressions = list(elsewhere.values())
        self.names += self._never_loaded(parameters, usable, hints)
        if not function.is_kernel:
            self.names += [each._replace(varies=False) for each in self.expressions if each.kind.category != "tensor"]
            self.names += [each for each in self._derived() if each.phrase.text not in elsewhere]

    def choices(
        self,
        category: str,
        shape: tuple[int, ...] = (),
        where: Callable[[Term], object] = lambda _: True,
        terms: Iterable[Term] | None = None,
    ) -> Choices:
        """Returns the names of a category, each in every form that broadcasts to the shape."""
        fitting = (
            each for each in (self.names if terms is None else terms) if each.kind.category == category and where(each)
        )
        return normalised((each.weight, form) for each in fitting for form in _forms(each, shape))

    def substitutes(self, node: Syntax, shape: tuple[int, ...]) -> Choices:
        """Returns what could stand in a node's place. `shape` is that of the whole expression round it."""
        kind, text, found = self._kinds[node], self.function.file.text(node), []
        for each in self.names:
            is_same = len(kind.values) == 1 and each.kind.values == kind.values and kind.category != "tensor"
            if each.kind.category != kind.category or each.phrase.text == text or (is_same and not each.varies):
                continue
            # A kernel that wrote to another tensor could pass, and yet overwrite what its owner still needs.
            is_read = isinstance(self.function.parents[node], ast.Attribute)
            if text in self._written and each.phrase.text not in self._written and not is_read:
                continue
            # Floats in the place of indices can only switch a fault off by chance.
            if kind.dtype in ("torch.int32", "torch.int64") and "float" in each.kind.dtype:
                continue
            weight = each.weight * (1 + _SIMILAR * _similarity(text, each.phrase.text) ** 3)
            if each.kind.shape == kind.shape:
                found.append((weight * (1 if each.kind.constant == kind.constant else 0.5), each.phrase))
            elif kind.category == "tensor":
                found.append((weight * _DERIVED, each.phrase))
            else:
                found += [(weight * _DERIVED, form) for form in _forms(each, shape)]
        return normalised(found)

    def blocks_from(self, name: str) -> list[Phrase]:
        """Returns the blocks of indices that are computed from a scalar."""
        assignments = (each for each in self.function.statements if isinstance(each, ast.Assign))
        made = {ast.unparse(each.targets[0]) for each in assignments if name in (one.id for one in names_in(each))}
        blocks = (each for each in self.names if each.kind.category == "int" and each.kind.shape)
        return [each.phrase for each in blocks if each.phrase.text in made]

    def like(self, parameter: str) -> Choices:
        """Returns what could be given for a parameter, also as an attribute of its name, by how alike it is spelt."""
        names = {each.phrase.text for each in self.names} | {each.arg for each in self.function.parameters}
        for node in (each for each in self.function.parents if isinstance(each, ast.Attribute)):
            names.add(f"{self.function.file.text(node.value)}.{parameter.lower()}")
        alike = ((_similarity(parameter.lower(), each.rpartition(".")[2].lower()), each) for each in sorted(names))
        return normalised((0.01 + similarity**3, Phrase(each)) for similarity, each in alike)

    def _never_loaded(self, parameters: dict[str, Syntax], usable: set[str], hints: Collection[str]) -> list[Term]:
        """Returns loads through each pointer that nothing reads, written as those of the others are."""
        file, found = self.function.file, {}
        pointers = {
            name for name, each in parameters.items() if each in self._kinds and self._kinds[each].category == "pointer"
        }
        for call in (each for each in self.function.parents if isinstance(each, ast.Call) and each in self._kinds):
            names = [each for each in names_in(call) if each.id in pointers]
            if (
                len(names) == 1
                and self._kinds[call].category == "float"
                and {each.id for each in names_in(call)} - usable <= {callee_name(call)}
            ):
                for other in sorted(pointers.intersection(hints)):
                    found[file.spliced([Splice(*file.span(names[0]), other)], *file.span(call))] = self._kinds[call]
        return [Term(Phrase(text), kind, _HINTED, True) for text, kind in found.items()]

    def _derived(self) -> Iterator[Term]:
        for name in (each for each in self.names if each.kind.category == "tensor"):
            yield Term(name.phrase.then(".dtype"), Kind("dtype"), 1, False)
            for axis, length in enumerate(name.kind.shape):
                yield Term(name.phrase.then(f".shape[{axis}]"), Kind("int", values={length}), _DERIVED, False)
                yield Term(name.phrase.then(f".stride({axis})"), Kind("int"), _DERIVED, False)


def normalised(weighted: Iterable[tuple[float, Phrase]]) -> Choices:
    choices = list(weighted)
    total = sum(weight for weight, _ in choices)
    return [(weight / total, phrase) for weight, phrase in choices]


def _forms(term: Term, shape: tuple[int, ...]) -> list[Phrase]:
    own = term.kind.shape
    if not own or (len(own) == len(shape) and all(a == b or 1 in (a, b) for a, b in zip(own, shape, strict=True))):
        return [term.phrase]
    if len(own) == 1 and not shape:
        return []
    axes = [axis for axis, length in enumerate(shape) if len(own) == 1 and length in (own[0], 1)]
    return [
        term.phrase.then(f"[{', '.join(':' if at == axis else 'None' for at in range(len(shape)))}]") for axis in axes
    ]


@lru_cache(4096)
def _similarity(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()
