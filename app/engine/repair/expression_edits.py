"""What one expression could have been meant to be. Each alternative comes with how often such a slip is the fault."""

import ast
import itertools
from collections.abc import Iterator

from kernelscope.engine.localisation.slicing import mask_of
from kernelscope.engine.repair.phrases import CONDITIONAL, OPERATORS, Phrase, phrase_of
from kernelscope.engine.repair.scope import Choices, Scope, Term, normalised
from kernelscope.engine.tracing.probes import Kind, Probes
from kernelscope.engine.tracing.source import Splice, Syntax, callee_name

Alternatives = Iterator[tuple[float, Phrase]]
_OTHER_OPERATORS = {
    "+": {"-": 0.03, "*": 0.01},
    "-": {"+": 0.05},
    "*": {"/": 0.02, "+": 0.01, "//": 0.01},
    "/": {"*": 0.04, "//": 0.01},
    "//": {"%": 0.08, "*": 0.02},
    "%": {"//": 0.08},
    "<<": {">>": 0.05},
    ">>": {"<<": 0.05},
    "&": {"|": 0.03},
    "|": {"&": 0.08},
    "<": {"<=": 0.2, ">": 0.02, ">=": 0.02},
    "<=": {"<": 0.25, ">=": 0.03, ">": 0.02, "==": 0.01},
    ">": {">=": 0.25, "<": 0.02, "<=": 0.02, "!=": 0.02},
    ">=": {">": 0.25, "<=": 0.03, "<": 0.02},
    "==": {"!=": 0.03, "<=": 0.03, ">=": 0.03},
    "!=": {"==": 0.03, "<": 0.03, ">": 0.03, ">=": 0.03},
}
_PAIRS = (
    "exp exp2, log log2, max min, maximum minimum, sqrt rsqrt, floor ceil, sin cos, argmax argmin, sum max, sum mean"
)
_OTHER_FUNCTIONS = [pair[::way] for pair in map(str.split, _PAIRS.split(",")) for way in (1, -1)]
_OTHER_FUNCTIONS += [
    ["empty", "zeros"],
    ["empty_like", "zeros_like"],
    ["new_empty", "new_zeros"],
    ["store", "atomic_add"],
]
_FACTORS = {"1.4426950408889634": 0.04, "0.6931471805599453": 0.02, "2.0": 0.01, "0.5": 0.01}  # log2(e) and ln(2) first
_WRAPPERS = {"extra.cuda.libdevice.rint": 0.03, "floor": 0.005, "abs": 0.01, "exp": 0.008, "sqrt": 0.008}
_REDUCTIONS = ("sum", "max", "min")
_MINUS_INFINITY = 'float("-inf")'
_STRUCTURAL = frozenset(["arange", "zeros", "full", "program_id", "num_programs", "reshape", "stride", "size"])


class Expressions:
    def __init__(self, scope: Scope, probes: Probes, node: Syntax) -> None:
        self._scope, self._kinds, self._node, self._function = scope, probes.kinds, node, scope.function
        self._parent, self._own = scope.function.parents[node], phrase_of(scope.function, node)
        self._kind = probes.kinds.get(node, Kind("other"))
        self._in_kernel, self._callers = scope.function.is_kernel, probes.callers
        chain = [node]
        for each in scope.function.ancestors(node):
            if not isinstance(each, ast.BinOp | ast.Compare | ast.UnaryOp):
                break
            chain.append(each)
        whole = self._kinds.get(chain[-1], self._kind)
        self._shape = whole.shape if self._in_kernel else self._kind.shape
        # Shapes and axes are seldom the fault, and take no terms.
        self._is_structural = any(callee_name(each) in _STRUCTURAL for each in scope.function.ancestors(node))

    def alternatives(self) -> Alternatives:
        node, category = self._node, self._kind.category
        if self._is_in_switch():
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                yield from itertools.islice(self._operators(), 1)  # The first only moves the bound by one.
            return
        if isinstance(node, ast.Constant):
            yield from self._constants()
        elif isinstance(node, ast.BinOp | ast.Compare):
            yield from self._operators()
        elif isinstance(node, ast.UnaryOp):
            yield 0.05, self._of(node.operand)
        elif isinstance(node, ast.Call):
            yield from self._calls()
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple) and len(node.slice.elts) == 2:
            first, second = map(self._of, node.slice.elts)
            yield 0.04, self._of(node.value).then(f"[{second}, {first}]")
        is_lookup = not self._in_kernel and category == "int" and isinstance(node, ast.Call | ast.Subscript)
        if category != "other" and (isinstance(node, ast.Name | ast.Attribute) or is_lookup):
            yield from _scaled(0.1 if self._is_structural else 0.5, self._scope.substitutes(node, self._shape))
        if self._is_structural or isinstance(node, ast.Constant):
            return
        if category in ("int", "pointer"):
            yield from self._terms()
        if category == "int":
            yield from self._integers()
        elif category == "float":
            yield from self._floats()
        elif category == "bool" and self._in_kernel and not self._is_operand_of(ast.BitAnd):
            yield from ((0.25 * p, self._own.op("&", each)) for p, each in self._conditions())
            yield 0.01, self._own.prefixed("~")
        elif category == "bool" and not self._in_kernel and isinstance(self._parent, ast.Call | ast.keyword):
            if len(self._kind.values) > 1:  # A flag that had one value only may be right as it is for the other.
                yield 0.2, Phrase(f"not {self._own}" if isinstance(node, ast.Name) else f"not ({self._own})")
        elif category == "tensor" and not isinstance(self._parent, ast.Attribute):
            yield from self._tensors()

    def _constants(self) -> Alternatives:
        value, rare = self._node.value, 0.3 if self._is_structural else 1
        if isinstance(value, bool):
            yield 0.15, Phrase(str(not value))
        elif isinstance(value, int):
            others = {value + 1: 0.06, value - 1: 0.06, 2 * value: 0.02, value // 2: 0.02, 0: 0.03}
            yield from ((p * rare, _number(each)) for each, p in others.items() if each != value)
            yield from _scaled(0.1 * rare, self._scope.choices("int"))
        elif isinstance(value, float):
            floats = dict.fromkeys([-value, 2 * value, value / 2, value + 1, value - 1, 1.0, 0.0], 0.03)
            yield from ((p, _number(each)) for each, p in floats.items() if each != value)
            yield 0.15 if value == 0 else 0.01, Phrase(_MINUS_INFINITY)
            yield from _scaled(0.06, self._scope.choices("float"))

    def _operators(self) -> Alternatives:
        node = self._node
        is_binary = isinstance(node, ast.BinOp)
        operator = OPERATORS.get(type(node.op if is_binary else node.ops[0]), ("",))[0]
        if not operator or not (is_binary or len(node.ops) == 1):
            return
        left, right = self._of(node.left), self._of(node.right if is_binary else node.comparators[0])
        yield from ((p, left.op(other, right)) for other, p in _OTHER_OPERATORS.get(operator, {}).items())
        if not is_binary:
            return
        yield 0.06, left
        yield 0.03, right
        if operator in ("-", "/", "//", "%", "@"):
            yield 0.03, right.op(operator, left)
        if operator == "//":
            yield 0.2, Phrase(f"{'tl' if self._in_kernel else 'triton'}.cdiv({left}, {right})")
        if isinstance(node.left, ast.Call) and len(node.left.args) == 1 and not node.left.keywords:
            inside = self._of(node.left.args[0]).op(operator, right)  # as an epsilon that belongs under a root
            yield 0.05, self._of(node.left.func).then(f"({inside})")
        # The same operands and operators, done in another order.
        if isinstance(inner := node.left, ast.BinOp):
            a, first, b = self._of(inner.left), OPERATORS[type(inner.op)][0], self._of(inner.right)
            if first != operator or operator not in "+*&|":
                yield 0.015, a.op(first, b.op(operator, right))
                yield 0.015, a.op(operator, right).op(first, b)
        if isinstance(inner := node.right, ast.BinOp):
            yield 0.015, left.op(operator, self._of(inner.left)).op(OPERATORS[type(inner.op)][0], self._of(inner.right))

    def _calls(self) -> Alternatives:
        node, name = self._node, callee_name(self._node)
        arguments = [*map(self._of, node.args)]
        for new in (new for old, new in _OTHER_FUNCTIONS if old == name):
            yield 0.15 if "zeros" in new else 0.06, self._call(callee=self._of(node.func).text.removesuffix(name) + new)
        if self._in_kernel and name in _REDUCTIONS and len(node.args) == 1 and not node.keywords:
            yield 0.1, self._call(more="axis=1")
            yield 0.1, self._call(more="axis=1").then("[:, None]")
            yield 0.05, self._call(more="axis=0")
        for parameter in self._omitted():
            yield from ((0.5 * p, self._call(more=f"{parameter}={each}")) for p, each in self._scope.like(parameter))
        if name == "cdiv" and len(arguments) == 2:
            yield 0.03, arguments[0].op("//", arguments[1])
        if name == "float" and self._own.text.endswith(('inf")', "inf')")):
            yield from ((0.06, _number(each)) for each in (0.0, -1e30))
        for at, (first, second) in enumerate(itertools.pairwise(node.args)):
            kinds = [self._kinds.get(each, Kind("other")).category for each in (first, second)]
            if kinds[0] == kinds[1] != "other" and name not in ("maximum", "minimum", "max", "min"):
                yield (
                    0.04,
                    self._call(arguments=[*arguments[:at], arguments[at + 1], arguments[at], *arguments[at + 2 :]]),
                )
        if len(node.args) == 1 and isinstance(inside := node.args[0], ast.BinOp) and not node.keywords:
            outside = self._of(node.func).then(f"({self._of(inside.left)})")
            yield 0.03, outside.op(OPERATORS[type(inside.op)][0], self._of(inside.right))
        inner = [getattr(node.func, "value", None), *node.args]  # The call may be one too many.
        for each in (each for each in inner if each in self._kinds and name != "load"):
            if (self._kinds[each].category, self._kinds[each].shape) == (self._kind.category, self._kind.shape):
                yield 0.005 if name == "to" else 0.04, self._of(each)
        if self._in_kernel and node.args and (name in ("load", "store") or name.startswith("atomic_")):
            self._shape = self._kinds.get(node.args[0], self._kind).shape
            has_other = len(node.args) > 2 or any(each.arg == "other" for each in node.keywords)
            fill = ", other=0" if name == "load" and not has_other else ""
            if not mask_of(node):
                yield from ((0.4 * p, self._call(more=f"mask={each}{fill}")) for p, each in self._conditions())
            elif fill:
                yield 0.1, self._call(more=f"other={_MINUS_INFINITY}")

    def _terms(self) -> Alternatives:
        """Adds a term to an index or a pointer."""
        if self._is_operand_of(ast.Add, ast.Sub) or isinstance(self._parent, ast.Subscript | ast.Attribute):
            return
        # A factor of a product seldom lacks a term, and a pointer that is only handed on never does.
        share = 0.2 if isinstance(self._parent, ast.BinOp) else 1.0
        is_pointer = self._kind.category == "pointer"
        shape = (
            self._kind.shape if isinstance(self._parent, ast.BinOp | ast.Compare) and self._kind.shape else self._shape
        )
        yield from ((share * (0.01 if is_pointer else 0.07), self._own.op(sign, "1")) for sign in "+-")
        names = self._scope.choices("int", shape, lambda each: each.kind.values != {0} or each.varies)
        yield from ((share * 0.2 * p, self._own.op("+", each)) for p, each in names)
        yield from ((share * (0.03 if is_pointer else 0.1) * p, self._own.op("-", each)) for p, each in names)
        if not self._in_kernel:
            return
        present = self._own.text
        written = self._scope.choices(
            "int", shape, lambda each: each.phrase.text not in present, self._scope.expressions
        )
        yield from ((share * 0.2 * p, self._own.op("+", each)) for p, each in written)
        indices, sizes = self._scope.choices("int", shape, lambda each: each.varies), self._sizes()
        for p, index in indices:
            yield from ((share * 0.3 * p * q, self._own.op("+", index.op("*", size))) for q, size in sizes)
            yield from ((share * 0.02 * p * q, self._own.op("+", index.op("%", size))) for q, size in sizes)
        if not is_pointer:  # The offset between two lengths, as of keys and queries.
            lengths = self._scope.choices(
                "int", (), lambda each: not each.kind.constant and "stride" not in each.phrase.text
            )
            pairs = ((p * q, a, b) for p, a in lengths for q, b in lengths if a != b)
            yield from ((share * 0.06 * p, self._own.op("+", a).op("-", b)) for p, a, b in pairs)

    def _integers(self) -> Alternatives:
        own, sizes = self._own, self._sizes()
        if isinstance(self._parent, ast.Subscript | ast.Attribute) and self._node is self._parent.value:
            return
        if self._in_kernel and not self._shape and isinstance(self._node, ast.Name):
            for lanes in self._scope.blocks_from(self._node.id):  # A tile's start may stand for each lane's index.
                yield from ((0.1, lanes.then(each)) for each in ("", "[:, None]", "[None, :]"))
        if not self._is_operand_of(ast.Mult):
            yield from ((0.12 * p, own.op("*", each)) for p, each in sizes)
            yield 0.01, own.op("*", "2")
        yield from ((0.03 * p, own.op(operator, each)) for p, each in sizes for operator in ("//", "%"))
        yield 0.005, own.op("//", "2")
        if not isinstance(self._parent, ast.BinOp) or self._is_operand_of(ast.Add, ast.Sub):
            smaller, larger = ("tl.minimum", "tl.maximum") if self._in_kernel else ("min", "max")
            share = 0.3 if isinstance(self._parent, ast.BinOp) else 1
            yield from (
                (0.07 * share * p, Phrase(f"{smaller}({own}, {each})")) for p, each in self._scope.choices("int")
            )
            yield 0.02 * share, Phrase(f"{larger}({own}, 0)")
        if not isinstance(self._parent, ast.BinOp):
            yield from _scaled(
                0.05, self._scope.substitutes(self._node, self._shape) if isinstance(self._node, ast.BinOp) else []
            )
            if self._in_kernel or not self._own.text.isupper():  # A size of the case is never meant to be zero.
                yield 0.05 if isinstance(self._node, ast.Name) else 0.02, Phrase("0")

    def _floats(self) -> Alternatives:
        own, shape = self._own, self._kind.shape
        if isinstance(self._parent, ast.Subscript | ast.Attribute) or (
            isinstance(self._node, ast.Name) and not self._in_kernel
        ):
            return
        floats = self._scope.choices("float", shape, lambda each: each.phrase != own)
        if not self._is_operand_of(ast.Mult):
            yield from (
                (p * q, own.op(operator, each)) for q, each in floats for operator, p in (("*", 0.15), ("/", 0.04))
            )
            yield from ((0.02 * p, own.op(operator, each)) for p, each in self._sizes() for operator in "*/")
            yield from ((p, own.op("*", factor)) for factor, p in _FACTORS.items())
            yield 0.02, own.prefixed("-")
        if not self._is_operand_of(ast.Add, ast.Sub):
            yield from (
                (p * q, own.op(operator, each)) for q, each in floats for operator, p in (("+", 0.06), ("-", 0.05))
            )
            yield from ((0.005, each) for each in (own.op("+", "1.0"), Phrase("1.0").op("-", own)))
        if not self._in_kernel:
            return
        self._shape, share = shape, 0.3 if isinstance(self._parent, ast.BinOp) else 1
        for p, condition in self._conditions():
            yield 0.1 * share * p, Phrase(f"tl.where({condition}, {own}, 0.0)")
            yield 0.05 * share * p, Phrase(f"tl.where({condition}, {own}, {_MINUS_INFINITY})")
        yield from ((0.02 * share * p, Phrase(f"tl.maximum({own}, {each})")) for p, each in floats)
        if callee_name(self._node) in ("max", "maximum"):  # A row that is masked throughout has no maximum.
            yield 0.05, Phrase(f"tl.where({own} == {_MINUS_INFINITY}, 0.0, {own})")
        if self._is_operand_of(ast.Div) and self._node is self._parent.right:
            yield 0.03, Phrase(f"tl.where({own.op('==', '0')}, 1.0, {own})")
        yield from ((p * share, Phrase(f"tl.{each}({own})")) for each, p in _WRAPPERS.items())
        if len(shape) == 2 and shape[0] == shape[1]:
            yield 0.02, Phrase(f"tl.trans({own})")

    def _tensors(self) -> Alternatives:
        own, is_float = self._own, "float" in self._kind.dtype
        if False in self._kind.values:
            yield 0.4, own.then(".contiguous()")
        if isinstance(self._node, ast.Name):
            yield 0.05, own.then(".clone()")
            if isinstance(self._parent, ast.Assign):
                yield 0.2, Phrase(f"torch.empty_like({own})")
        if isinstance(node := self._node, ast.Subscript) and self._kinds.get(node.slice, Kind("")).category == "tensor":
            is_real = self._of(node.slice).op(">=", "0")  # A negative index often marks padding.
            yield from ((0.1, Phrase(f"torch.where({is_real}, {own}, {fill})")) for fill in (-1, 0))
        if len(self._kind.shape) > 1:
            yield 0.02, own.then(".transpose(-1, -2)")
            yield 0.02, own.then(".transpose(-1, -2).contiguous()")
        yield from ((0.02, own.op(sign, "1")) for sign in ("" if is_float else "+-"))
        numbers = self._scope.choices("float" if is_float else "int")
        yield from (
            (0.02 * p, own.op(operator, each)) for p, each in numbers for operator in ("*/" if is_float else "*+")
        )

    def _conditions(self) -> Choices:
        """Returns masks of the shape in hand: those that have a name, those written elsewhere, and new bounds."""
        scope, shape = self._scope, self._shape
        found = _scaled(0.55, scope.choices("bool", shape, lambda each: not each.kind.constant))
        found += _scaled(0.15, scope.choices("bool", shape, lambda each: not each.kind.constant, scope.expressions))
        bounds = scope.choices("int", (), lambda each: not _is_stride(each))
        for p, index in scope.choices("int", shape, lambda each: each.varies):
            found += [(0.25 * p * q, index.op("<", bound)) for q, bound in bounds if bound != index]
            found.append((0.05 * p, index.op(">=", "0")))
        return [(p, each) for p, each in found if each.text not in self._own.text or self._kind.category != "bool"]

    def _omitted(self) -> list[str]:
        callees = (function for function, calls in self._callers.items() if self._node in calls)
        return [name for function in callees for name in function.left_to_default(self._node)]

    def _sizes(self) -> Choices:
        return normalised(self._scope.choices("int", (), lambda each: not each.varies and each.kind.values != {1}))

    def _is_in_switch(self) -> bool:
        """Says whether the node chooses a path for a whole launch. The other path would only go round the fault."""
        chain = [self._node, *self._function.ancestors(self._node)]
        tests = [child for child, parent in itertools.pairwise(chain) if child is getattr(parent, "test", None)]
        return any(not self._in_kernel or self._kinds.get(each, self._kind).constant for each in tests)

    def _is_operand_of(self, *operators: type) -> bool:
        return isinstance(self._parent, ast.BinOp) and isinstance(self._parent.op, operators)

    def _of(self, node: Syntax) -> Phrase:
        return phrase_of(self._function, node)

    def _call(self, callee: str = "", arguments: list[Phrase] | None = None, more: str = "") -> Phrase:
        """Returns the call with one part changed, and its layout kept."""
        node, file = self._node, self._function.file
        start, stop = file.span(node)
        if callee:
            return Phrase(callee + file.between(file.span(node.func)[1], stop))
        if arguments:
            splices = [(*file.span(old), new.at(CONDITIONAL)) for old, new in zip(node.args, arguments, strict=True)]
            return Phrase(file.spliced([Splice(*each) for each in splices], start, stop))
        inside = self._own.text[:-1]
        return Phrase(f"{inside.rstrip().rstrip(',')}, {more}{inside[len(inside.rstrip().rstrip(',')) :]})")


def _scaled(total: float, choices: Choices) -> Choices:
    return [(total * p, each) for p, each in choices]


def _number(value: float) -> Phrase:
    return Phrase(repr(value)) if value >= 0 else Phrase(repr(-value)).prefixed("-")


def _is_stride(term: Term) -> bool:
    return "stride" in term.phrase.text
