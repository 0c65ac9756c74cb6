"""Seeded one-spot faults in the Triton kernels that an op has launched. It reads their source, and runs nothing."""

import ast
import random
from pathlib import Path
from typing import NamedTuple

from kernel_source import Kernel, called

# How often each kind is drawn, where a kernel offers it. The first five are mostly below a 16-bit tolerance.
WEIGHTS = {
    "constant changed": 4,
    "epsilon": 4,
    "n - 1 for n": 4,
    "stray factor": 3,
    "nonzero start": 2,
    "term dropped": 1,
    "comparison": 0.5,
    "masked value": 0.25,  # Most are masked again before they reach a result.
}
SMALL = (1e-4, 3e-4, 1e-3, 3e-3)
_STRICTNESS = {ast.Lt: "<=", ast.LtE: "<", ast.Gt: ">=", ast.GtE: ">"}


class Fault(NamedTuple):
    kind: str
    file: str  # relative to the folder of the libraries
    kernel: str
    line: int
    start: int  # the bytes of the line that are replaced
    stop: int
    old: str
    new: str

    def applied_to(self, source):
        lines = source.encode().split(b"\n")
        line = lines[self.line - 1]
        lines[self.line - 1] = line[: self.start] + self.new.encode() + line[self.stop :]
        return b"\n".join(lines).decode()

    def __str__(self):
        return f"{self.file}:{self.line}: `{self.old}` → `{self.new}`"


def draw_faults(launches, site, count, seed):
    """Returns up to `count` faults at different spots. `launches` is that field of a check's JSON record."""
    generator, by_kind = random.Random(seed), {}
    for fault in sorted(set(_possible_faults(launches, site, generator))):
        by_kind.setdefault(fault.kind, []).append(fault)
    drawn = {}
    while by_kind and len(drawn) < count:
        (kind,) = generator.choices(list(by_kind), [WEIGHTS[each] for each in by_kind])
        fault = by_kind[kind].pop(generator.randrange(len(by_kind[kind])))
        drawn.setdefault((fault.file, fault.line, fault.start, fault.stop), fault)
        if not by_kind[kind]:
            del by_kind[kind]
    return list(drawn.values())


def _possible_faults(launches, site, generator):
    for launch in launches:
        path = Path(launch["location"]["file"]).resolve()
        if not path.is_relative_to(site):
            continue
        kernel = Kernel(path.read_text("utf-8"), launch["kernel"], launch["constants"])
        for node, parent in kernel.value_nodes():
            for kind, new in _edits(node, parent, kernel, generator.choice(SMALL)):
                if node.lineno == node.end_lineno:
                    spot = node.lineno, node.col_offset, node.end_col_offset
                    yield Fault(kind, str(path.relative_to(site)), launch["kernel"], *spot, ast.unparse(node), new)


def _edits(node, parent, kernel, small):
    """Yields each kind of fault that fits a node, with the text that replaces it."""
    text = ast.unparse
    match node:
        case ast.Constant(0) if isinstance(parent, ast.keyword):
            yield "masked value", repr(100 * small)
        case ast.Constant(float(0.0)) if isinstance(parent, ast.Assign):
            yield "nonzero start", repr(small)
        case ast.Constant(int() | float() as value) if value and isinstance(parent, ast.BinOp | ast.Assign):
            is_arithmetic = isinstance(parent, ast.BinOp) and kernel.holds_data(parent)
            if isinstance(value, float) or is_arithmetic:
                yield "constant changed", f"{value * (1 + small):#.8g}"
        case ast.Name() if isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Div):
            if node is parent.right and not kernel.holds_data(node):
                yield "n - 1 for n", f"({text(node)} - 1)"
        case ast.BinOp(left, ast.Add(), ast.Name("eps")):
            yield "epsilon", f"({text(left)})"
            yield "epsilon", f"({text(left)} + 10 * eps)"
        case ast.Call(args=[ast.BinOp(left, ast.Add(), ast.Name("eps"))]) if called(node) in ("sqrt", "rsqrt"):
            root = f"(tl.sqrt({text(left)}) + eps)"
            yield "epsilon", root if called(node) == "sqrt" else f"(1.0 / {root})"
        case ast.BinOp(left, ast.Add() | ast.Sub()) if kernel.holds_data(left):
            yield "term dropped", f"({text(left)})"
        case ast.Compare(left, [operator], [right]) if type(operator) in _STRICTNESS:
            yield "comparison", f"({text(left)}) {_STRICTNESS[type(operator)]} ({text(right)})"
        case ast.Call() if called(node) == "zeros" and "float" in text(node):
            yield "nonzero start", f"({text(node)} + {small})"
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div)
    if (is_product or called(node) in ("dot", "sum", "exp", "exp2", "log", "sigmoid")) and kernel.holds_data(node):
        yield "stray factor", f"({text(node)} * {1 + small})"
