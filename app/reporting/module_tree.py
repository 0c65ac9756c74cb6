"""A model's modules as a tree, in which each node stands for all that lies within it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelscope.schema.models import CallId, Measure, ModelInfo, ModuleInfo


@dataclass(eq=False)
class Node:
    name: str
    module: ModuleInfo | None = None  # None for a container, which is never called
    row: int | None = None  # in the model's tables
    rows: list[int] = field(default_factory=list)  # its own, and those of all within it
    children: list["Node"] = field(default_factory=list)


class ModuleTree:
    def __init__(self, model: ModelInfo) -> None:
        self.model, self.nodes = model, {"": Node("")}
        self._errors = {name: each.numpy() for name, each in model.errors.items()}
        self._wrong = model.wrong.numpy()
        for row, module in enumerate(model.modules):
            parts, node = module.name.split(".") if module.name else [], self.nodes[""]
            node.rows.append(row)
            for name in (".".join(parts[: depth + 1]) for depth in range(len(parts))):
                if name not in self.nodes:
                    node.children.append(self.nodes.setdefault(name, Node(name)))
                (node := self.nodes[name]).rows.append(row)
            node.module, node.row = module, row

    def errors(self, node: Node, measure: Measure, folded: bool) -> NDArray[Any]:
        """A folded node has the largest local error within it. What it carries is that of its own output."""
        own = [] if node.row is None else [node.row]
        rows = node.rows if folded and not (own and measure == "carried") else own
        return np.asarray(np.fmax.reduce(self._errors[measure][rows], initial=np.nan))

    def wrong(self, node: Node, folded: bool) -> NDArray[np.bool_]:
        rows = node.rows if folded else [] if node.row is None else [node.row]
        return np.asarray(self._wrong[rows].any(0))

    def call_at(self, node: Node, step: int, folded: bool) -> CallId | None:
        """Returns the worst call behind a cell."""
        rows = node.rows if folded or node.row is None else [node.row]
        rows = [each for each in rows if not np.isnan(self._errors["local"][each, step])]
        row = max(rows, key=lambda each: (self._wrong[each, step], self._errors["local"][each, step]), default=None)
        if row is None:
            return None
        return CallId(self.model.modules[row].name, step, int(self.model.occurrences.numpy()[row, step]))

    def layers(self) -> list[Node]:
        """Returns the longest row of numbered modules that have others inside, or else all that have none."""
        numbered = (
            [each for each in node.children if each.name.rpartition(".")[2].isdigit()] for node in self.nodes.values()
        )
        longest = max(numbered, key=lambda group: sum(len(each.rows) for each in group))
        return longest if len(longest) > 1 else [each for each in self.nodes.values() if not each.children]

    def output(self) -> Node:
        """Returns the module whose output says most of the whole: the outermost that is called at every step."""
        called = [each for each in self.nodes.values() if each.row is not None]
        counts = {each: int(np.isfinite(self._errors["carried"][each.row]).sum()) for each in called}
        return max(called, key=lambda each: (counts[each], -each.name.count(".") - bool(each.name), each.row))
