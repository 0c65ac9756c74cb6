"""Names the first of Inductor's kernels whose result the reference does not compute on its own way."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from kernelscope.engine.backends import inductor
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import is_plain, same_bits
from kernelscope.engine.common.torch_internals import DispatchMode, private, without_compiler, without_modes
from kernelscope.engine.compare import compare
from kernelscope.engine.compare.dtype_tolerance import by_dtype
from kernelscope.engine.diagnosis import thresholds
from kernelscope.engine.diagnosis.context import ExperimentContext
from kernelscope.engine.localisation.reference_values import COMPOSITE
from kernelscope.schema.errors import Location
from kernelscope.schema.findings import Suspect
from kernelscope.schema.rules import Limit


class _Step(NamedTuple):
    kernel: str
    location: Location
    reads: set[int]  # storages
    wrong: dict[int, torch.Size]  # what it has written that the reference does not have, by storage
    is_right: bool  # Something that it has written is the reference's, and nothing is not.


def first_wrong_kernel(context: ExperimentContext) -> Suspect | None:
    """Values are compared in sorted order, since a compiler chooses its own layouts."""
    known, steps = _Intermediates(context.run.info.working_dtype), list[_Step]()
    with without_compiler():
        context.reference({}, known)

    def receive(kernel: str, location: Location, launch: Callable[[], Any], arguments: tuple[Any, ...]) -> Any:
        tensors = [each for each in tensors_in(arguments) if is_plain(each) and each.is_floating_point()]
        before = [each.clone() for each in tensors]
        result = launch()
        written = [new for new, old in zip(tensors, before, strict=True) if not same_bits(new, old)]
        # A partial sum has a size that no value of the reference's has, and says nothing either way.
        judged = [each for each in written if each.numel() in known.sizes or _is_output(context, each)]
        wrong = {_key(each): each.shape for each in judged if not known.hold(each)}
        steps.append(_Step(kernel, location, set(map(_key, tensors)), wrong, bool(judged) and not wrong))
        return result

    context.candidate({})  # With no guards it may be compiled anew.
    context.candidate({}, inductor.kernels_passed_to(receive))
    for position, step in enumerate(steps):
        # Another form of a value, such as a sum for a mean, is no fault if its next user makes a right one of it.
        unredeemed = [
            shape
            for key, shape in step.wrong.items()
            if not next((later.is_right for later in steps[position + 1 :] if key in later.reads), False)
        ]
        if unredeemed:
            reason = f"{step.kernel}, kernel {position + 1} of {len(steps)}, is the first whose result, of the shape "
            return Suspect(step.location, f"{reason}{list(unredeemed[0])}, the reference does not compute.")
    return None


def _key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _is_output(context: ExperimentContext, tensor: torch.Tensor) -> bool:
    return tuple(tensor.shape) == context.mismatches.shape


class _Intermediates(DispatchMode):
    """Keeps each float result of the reference, and those inside its composite ops."""

    def __init__(self, working_dtype: str | None) -> None:
        super().__init__()
        self.sizes: dict[int, list[torch.Tensor]] = {}
        self._working, self._room = working_dtype, thresholds.MOST_INTERMEDIATE_BYTES
        self._decompositions = private("torch._decomp:decomposition_table", {})

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        if op in self._decompositions and not op._schema.is_mutable and any(each in name for each in COMPOSITE):
            with self:
                self._decompositions[op](*args, **kwargs)
        result = op(*args, **kwargs)
        for each in () if op.is_view else tensors_in(result):
            if is_plain(each) and each.is_floating_point() and each.element_size() > 1 and 0 < each.nbytes < self._room:
                self.sizes.setdefault(each.numel(), []).append(each.flatten().sort().values)
                self._room -= each.nbytes
        return result

    def hold(self, tensor: torch.Tensor) -> bool:
        with without_modes():
            values = tensor.flatten().sort().values
            pairs = (
                (each, Limit.of(by_dtype(each, values, self._working))) for each in self.sizes.get(len(values), ())
            )
            return any(not compare(each, values, limit).metrics.mismatched for each, limit in pairs)
