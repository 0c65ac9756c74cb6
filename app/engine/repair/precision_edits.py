"""Edits that change only how precisely an expression is computed or held."""

import ast

from kernelscope.engine.repair.expression_edits import Alternatives
from kernelscope.engine.repair.phrases import Phrase, phrase_of
from kernelscope.engine.repair.scope import Scope
from kernelscope.engine.tracing.probes import Probes
from kernelscope.engine.tracing.source import Syntax, callee_name

_CASTS = ("to", "half", "bfloat16", "type_as")
_OTHER_INTEGERS = {"int8": ("uint8", "int32"), "uint8": ("int8", "int32"), "int16": ("int32",), "uint32": ("int32",)}


def precision_alternatives(scope: Scope, probes: Probes, node: Syntax) -> Alternatives:
    function, kind = scope.function, probes.kinds.get(node)
    own, library, name = phrase_of(function, node), "tl" if function.is_kernel else "torch", callee_name(node)
    if kind and kind.category == "dtype" and not own.text.endswith("float32"):
        yield 0.3, Phrase(f"{library}.float32")
        yield from ((0.1 * p, each) for p, each in scope.substitutes(node, ()))
    if name in _CASTS and isinstance(node.func, ast.Attribute) and not own.text.endswith("float32)"):
        yield 0.4, phrase_of(function, node.func.value)
    if name == "dot" and function.is_kernel and "precision" not in own.text and "allow_tf32" not in own.text:
        yield 0.3, Phrase(f'{own.text[:-1].rstrip().rstrip(",")}, input_precision="ieee")')
    if kind and function.is_kernel and kind.dtype in ("fp16", "bf16") and name != "to":
        yield 0.3 if name == "load" else 0.05, own.then(".to(tl.float32)")


def integer_alternatives(scope: Scope, probes: Probes, node: Syntax) -> Alternatives:
    """Yields other widths and signs, which change the logic."""
    if isinstance(node, ast.Attribute):
        owner = phrase_of(scope.function, node.value)
        yield from ((0.15, owner.then(f".{each}")) for each in _OTHER_INTEGERS.get(node.attr, ()))
    elif callee_name(node) == "load" and probes.kinds[node].dtype in _OTHER_INTEGERS:
        own = phrase_of(scope.function, node)
        yield from ((0.04, own.then(f".to(tl.{each})")) for each in _OTHER_INTEGERS[probes.kinds[node].dtype])
