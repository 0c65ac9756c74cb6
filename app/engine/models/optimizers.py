"""Makes one step of an optimizer into a function of the parameters, the gradients and the state that it is given."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.templates import contents
from kernelscope.engine.models import thresholds
from kernelscope.engine.models.intercepting import handled_by
from kernelscope.engine.models.state import copied

_PER_PARAMETER = ("state", "param_groups")


class Settings(NamedTuple):
    """All of an optimizer before one step, but for the tensors that it keeps for each parameter."""

    attributes: dict[str, Any]
    groups: list[dict[str, Any]]
    counters: dict[str, Any]  # the numbers in a parameter's state, such as the count of steps
    keys: tuple[str, ...]  # of the tensors in it


@dataclass
class OptimizerLog:
    """Follows the first optimizer that steps."""

    model: nn.Module
    kind: type[Optimizer] = Optimizer
    groups: dict[str, int] = field(default_factory=dict)  # by parameter
    steps: list[Settings] = field(default_factory=list)
    dtypes: dict[str, torch.dtype | None] = field(default_factory=dict)  # of its state, if not the parameter's
    is_opaque: bool = False  # It keeps tensors where those of one parameter cannot be told from another's.
    _followed: int | None = None

    def is_followed(self, optimizer: Optimizer) -> bool:
        return id(optimizer) == self._followed

    def note(self, optimizer: Optimizer) -> None:
        if self._followed is None:
            names = {id(each): name for name, each in self.model.named_parameters()}
            groups = enumerate(optimizer.param_groups)
            self.groups = {names[id(each)]: at for at, group in groups for each in group["params"] if id(each) in names}
            self._followed, self.kind = id(optimizer) if self.groups else None, type(optimizer)
        if not self.is_followed(optimizer):
            return
        attributes = {name: each for name, each in vars(optimizer).items() if name not in (*_PER_PARAMETER, "step")}
        self.is_opaque |= any(map(_is_large, contents(attributes).values()))
        groups_now = [
            {name: each for name, each in group.items() if name != "params"} for group in optimizer.param_groups
        ]
        state = _telling_state(optimizer)[1]
        counters = {name: each for name, each in state.items() if not _is_large(each)}
        keys = tuple(name for name in state if name not in counters)
        self.steps.append(copied(Settings({} if self.is_opaque else attributes, groups_now, counters, keys)))

    def note_state(self, optimizer: Optimizer) -> None:
        """Orders the state by what it holds, so that two optimizers' can be paired though their names differ."""
        if len(self.steps) == 1:
            parameter, state = _telling_state(optimizer)
            large = {name: each for name, each in state.items() if _is_large(each)}
            self.is_opaque |= any(parameter is None or each.shape != parameter.shape for each in large.values())
            order = sorted(large, key=lambda name: not (large[name] < 0).any())
            self.dtypes = {
                name: None if parameter is None or large[name].dtype == parameter.dtype else large[name].dtype
                for name in order
            }


def state_keys(reference: OptimizerLog, candidate: OptimizerLog) -> dict[str, str] | None:
    """Returns the candidate's name for each tensor of the reference's state, or None if the two cannot be paired."""
    if not (reference.steps and candidate.steps) or reference.is_opaque or candidate.is_opaque:
        return None
    if reference.dtypes.keys() == candidate.dtypes.keys():
        return {name: name for name in reference.dtypes}
    return (
        dict(zip(reference.dtypes, candidate.dtypes, strict=True))
        if len(reference.dtypes) == len(candidate.dtypes)
        else None
    )


def in_groups(parameters: Mapping[str, torch.Tensor]) -> list[list[str]]:
    groups, elements = [list[str]()], 0
    for name, each in parameters.items():
        is_full = (
            len(groups[-1]) >= thresholds.PARAMETERS_AT_ONCE or elements + each.numel() > thresholds.ELEMENTS_AT_ONCE
        )
        if groups[-1] and is_full:
            groups, elements = [*groups, []], 0
        groups[-1].append(name)
        elements += each.numel()
    return groups


def step_inputs(optimizer: Optimizer, parameters: Tensors, keys: Collection[str]) -> Tensors:
    inputs: Tensors = {}
    for name, each in parameters.items():
        assert each.grad is not None
        inputs |= {name: each.detach(), gradient_name(name): each.grad}
        inputs |= {f"{name}.{key}": value for key, value in optimizer.state.get(each, {}).items() if key in keys}
    return inputs


def gradient_name(name: str) -> str:
    return f"gradient of {name}"


def stepped(log: OptimizerLog, step: int, names: dict[str, str], keys: dict[str, str], inputs: Tensors) -> Tensors:
    """Changes the inputs. `names` and `keys` have this optimizer's for the reference's parameters and state."""
    settings, optimizer = copied(log.steps[step]), object.__new__(log.kind)
    vars(optimizer).update(settings.attributes, state=defaultdict(dict))
    optimizer.param_groups = [group | {"params": []} for group in settings.groups]
    parameters = {name: nn.Parameter(inputs[name]) for name in names}
    for name, parameter in parameters.items():
        parameter.grad = inputs[gradient_name(name)]
        optimizer.param_groups[log.groups[names[name]]]["params"].append(parameter)
        state = copied(settings.counters)
        for theirs, own in (pair for pair in keys.items() if pair[1] in settings.keys):
            given = inputs.get(f"{name}.{theirs}")
            state[own] = (torch.zeros_like(inputs[name]) if given is None else given).to(
                log.dtypes[own] or parameter.dtype
            )
        if state:
            optimizer.state[parameter] = state
    with handled_by(None), torch.no_grad():
        type(optimizer).step(optimizer)
    results = {name: each.detach() for name, each in parameters.items()}
    for name, parameter in parameters.items():
        results |= {
            f"{name}.{theirs}": optimizer.state[parameter][own]
            for theirs, own in keys.items()
            if own in optimizer.state[parameter]
        }
    return results


def _telling_state(optimizer: Optimizer) -> tuple[torch.Tensor | None, dict[str, Any]]:
    """Returns the largest parameter that has any state, in which a moment can be told from a counter."""
    found: Sequence[Any] = [each for each in optimizer.state.items() if isinstance(each[0], torch.Tensor) and each[1]]
    return max(found, key=lambda each: each[0].numel(), default=(None, {}))


def _is_large(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() > 1
