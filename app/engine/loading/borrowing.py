"""A built-in op's reference, called with the arguments and the weights of a model file's candidate."""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch

from kernelscope.engine.common.nested import OUT
from kernelscope.engine.common.tensors import Inputs
from kernelscope.engine.loading import addresses, callables
from kernelscope.engine.loading.declaration import Built, Code, Op
from kernelscope.schema.errors import usage_error


class Borrowing:
    def __init__(self, op: Op, candidate: Code | None, called: Any, settings: Callable[[], Inputs]) -> None:
        """Takes the candidate's class or function as `called`, and the arguments of its constructor as `settings`."""
        function = op.one_step or op.reference
        if not callable(function):
            raise usage_error(
                f"{op.name} is a stepped op, so it needs a stepped candidate: `check {op.name} --candidate FILE:NAME`."
            )
        self.op, self.function, self.names = op, function, callables.argument_names(called)
        self._candidate, self._settings = candidate, settings

    def build(self) -> "BorrowedReference":
        if isinstance(self._candidate, Built):
            return BorrowedReference(self, self._candidate.build(), self._settings())
        return BorrowedReference(self, None, {})

    def optional_outputs(self) -> dict[str, str]:
        return {self._returned_as(name): name for name in self.op.optional_outputs}

    def ties(self) -> dict[str, Callable[..., Any]]:
        def score(declared: Callable[..., Any], chosen: torch.Tensor, /, *arguments: Any, **named: Any) -> Any:
            bound = inspect.signature(self.function).bind(**self.build().bind(arguments, named))
            return declared(chosen, *bound.args, **bound.kwargs)

        return {self._returned_as(name): partial(score, each) for name, each in self.op.ties.items()}

    def _returned_as(self, output: str) -> str:
        return f"{OUT}[{list(self.op.outputs).index(output)}]" if len(self.op.outputs) > 1 else OUT


class BorrowedReference(torch.nn.Module):
    """It holds an instance of the candidate for its weights and attributes, and never calls it."""

    def __init__(self, borrowing: Borrowing, owner: Any, settings: Inputs) -> None:
        super().__init__()
        self.owner, self._borrowing = owner, borrowing
        # A tensor would be the one from before the module was cast and moved.
        self._settings = {name: each for name, each in settings.items() if isinstance(each, int | float)}
        self._parameters_wanted = callables.signature(borrowing.function).parameters

    def forward(self, *arguments: Any, **named: Any) -> Any:
        if not self._parameters_wanted:  # PyTorch's own functions have no signature.
            return self._borrowing.function(*arguments, **named)
        given = self.bind(arguments, named)
        # The reference takes the tensors of an address table as one, along a first axis.
        tables = addresses.tables_among(given)
        stacked = {name: torch.stack(table) for name, table in tables.items()}
        result = self._borrowing.function(**given | stacked)
        for name, table in tables.items():
            for tensor, after in zip(table, stacked[name], strict=True) if stacked[name]._version else ():
                tensor.copy_(after)
        returned = next((table for name, table in tables.items() if result is stacked[name]), None)
        return result if returned is None else list(returned)

    def bind(self, arguments: Sequence[Any], named: Inputs) -> Inputs:
        """Returns the reference's arguments by name: the call's own, and then what the candidate holds."""
        borrowing = self._borrowing
        values = callables.with_names(arguments, borrowing.names) | named
        given = {parameter: values[name] for name, parameter in self._paired([*values], named).items()}
        wanted = [name for name in self._parameters_wanted if name not in given]
        is_module = isinstance(self.owner, torch.nn.Module)
        held = dict(self.owner.named_parameters()) | dict(self.owner.named_buffers()) if is_module else {}
        known = self._settings | getattr(self.owner, "__dict__", {})
        known |= {path.rpartition(".")[2]: each for path, each in held.items()}
        known = {name: known[alias] for alias, name in borrowing.op.aliases.items() if alias in known} | known
        # Names such as l1.weight and l2.weight say nothing, so then the order decides.
        if len(held) == len(wanted) and not all(name in known for name in wanted):
            return given | dict(zip(wanted, held.values(), strict=True))
        given |= {name: known[name] for name in wanted if name in known}
        required = (name for name, each in self._parameters_wanted.items() if each.default is each.empty)
        if missing := [name for name in required if name not in given]:
            raise usage_error(
                f"{borrowing.op.name} takes {', '.join(self._parameters_wanted)}. The candidate has no argument, "
                f"weight or attribute for {', '.join(missing)}."
            )
        return given

    def unused(self, names: Sequence[str], keywords: Collection[str]) -> list[str]:
        paired = self._paired(names, keywords)
        return [name for name in names if name not in paired] if self._parameters_wanted else []

    def _paired(self, names: Sequence[str], keywords: Collection[str]) -> dict[str, str]:
        """Returns the parameter for each argument: that of its name, or else that of its position, if it is free."""
        parameters, aliases = list(self._parameters_wanted), self._borrowing.op.aliases
        pairs = {name: name for name in names if name in parameters}
        pairs |= {name: aliases[name] for name in names if name in aliases and aliases[name] not in pairs}
        positional = [name for name in names if name not in keywords]
        in_order = dict(zip(positional, parameters, strict=False))
        rest = {name: each for name, each in in_order.items() if name not in pairs}
        by_keyword = {name: each for name, each in pairs.items() if name in keywords}
        # A name that leaves another argument no place means something else here, as the x in linear(a, x) does.
        if len(in_order) == len(positional) and {*rest.values()} & {pairs[name] for name in pairs if name in in_order}:
            return in_order | by_keyword
        return pairs | {name: each for name, each in rest.items() if each not in pairs.values()}
