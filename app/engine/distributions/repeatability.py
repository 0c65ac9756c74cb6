"""What must hold under one seed: the same result again, and a backward pass that belongs to that forward pass."""

import math
from collections.abc import Callable, Mapping

import torch

from kernelscope.engine.common.conversion import Tensors
from kernelscope.engine.common.nested import map_tensors, tensors_by_name
from kernelscope.engine.common.tensors import is_castable
from kernelscope.engine.distributions import thresholds
from kernelscope.engine.distributions.sampling import reseeded, result_of, seed_arguments
from kernelscope.engine.distributions.support import Support
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.float64.outcomes import is_near
from kernelscope.engine.loading.call import Call

Make = Callable[[], Call]  # a new instance, where there can be one
Fault = tuple[str, str]  # an output, and a sentence


def unrepeatable(harness: Harness, reference: Make, candidate: Make, supports: Mapping[str, Support]) -> Fault | None:
    def changed(make: Make, other_seed: bool) -> str | None:
        first, second = result_of(harness, make()), result_of(harness, reseeded(make(), 0) if other_seed else make())
        for name, support in supports.items():
            one, other = first[name].double(), second[name].double()
            differing = (~is_near(one, other, support.tolerance(one))).sum()
            if differing > thresholds.UNREPEATABLE_SHARE * support.seen.varies.sum():
                return name
        return None

    if (name := changed(candidate, False)) and not changed(reference, False):
        return name, f"The same seed gives another {name}. Its generator does not follow the seed, or it has a race."
    seeds = seed_arguments(reference().inputs)
    # A small output may be the same by chance, so the reference has to be so several times.
    if seeds and (name := changed(candidate, True)) and _follows_its_argument(harness, reference, supports):
        return name, f"The same {seeds[0]} gives another {name}, since it draws from PyTorch's generator too."
    return None


def _follows_its_argument(harness: Harness, reference: Make, supports: Mapping[str, Support]) -> bool:
    first, *others = (result_of(harness, reseeded(reference(), each)) for each in range(thresholds.FEWEST_CALLS))
    return all(is_near(first[name].double(), each[name].double(), 0).all() for each in others for name in supports)


def foreign_gradient(harness: Harness, reference: Make, candidate: Make) -> Fault | None:
    """Holds each input's gradient to a finite difference of the same implementation, under the same seed."""
    inputs = tensors_by_name(reference().inputs)
    for name in (each for each in inputs if f"{each}.grad" in harness.contract.outputs and is_castable(inputs[each])):
        ratio, rounding = _slope(harness, candidate, name)
        allowed = thresholds.DERIVATIVE_SHARE + thresholds.DERIVATIVE_ROUNDINGS * rounding
        if abs(ratio - 1) > allowed:
            theirs = abs(_slope(harness, reference, name)[0] - 1)
            if abs(ratio - 1) > allowed + thresholds.DERIVATIVE_OF_REFERENCE * theirs:
                return f"{name}.grad", (
                    f"Its backward pass does not use the mask or the scale of its forward pass: along {name}.grad, "
                    f"the result changes {ratio:.3g} times as fast as that gradient says."
                )
    return None


def _slope(harness: Harness, make: Make, name: str) -> tuple[float, float]:
    """Returns the change of the result over what its gradients foretell, and how far rounding moves that."""
    before, call = result_of(harness, make()), make()
    old, gradient = tensors_by_name(call.inputs)[name], f"{name}.grad"
    if gradient not in before:
        return 1.0, 0.0
    step = thresholds.STEP_IN_16_BITS if old.element_size() == 2 else thresholds.STEP
    new = (old + step * old.abs() * before[gradient].sign().to(old.device)).to(old.dtype).detach()
    after = result_of(harness, call.with_inputs(map_tensors(call.inputs, lambda each: new if each is old else each)))

    def weighted(results: Tensors) -> torch.Tensor:
        pairs = ((results[key], each) for key, each in harness.upstream.items() if key in results)
        return torch.cat([(values.double() * each.to(values.device)).flatten() for values, each in pairs]).nan_to_num(
            0, 0, 0
        )

    moved = (new.double() - old.detach().double()).nan_to_num(0, 0, 0).to(harness.device)
    foretold = ((before[gradient].double() + after[gradient].double()) / 2 * moved).sum().item()
    eps = max(torch.finfo(before[key].dtype).eps for key in harness.upstream if key in before)
    if not (foretold and math.isfinite(foretold)):
        return 1.0, 0.0
    rounding = eps * weighted(before).norm().item() / abs(foretold)
    return (weighted(after) - weighted(before)).sum().item() / foretold, rounding
