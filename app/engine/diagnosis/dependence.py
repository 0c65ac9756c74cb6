"""Experiments that disturb the inputs, to see what the candidate's result depends on, and what the reference's does."""

import contextlib
from collections.abc import Iterator

import torch

from kernelscope.engine.common.tensors import same_bits
from kernelscope.engine.diagnosis.context import ExperimentContext, NotRunnable
from kernelscope.engine.diagnosis.fault_injection import floats, is_mask
from kernelscope.engine.diagnosis.mismatches import MismatchSample
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import place
from kernelscope.schema.rules import REFERENCE

Tensor = torch.Tensor


def _noise(tensor: Tensor, seed: int) -> Tensor:
    """As large as the tensor's own spread."""
    finite = tensor.float().nan_to_num(0, 0, 0)
    size = (finite.std() if tensor.numel() > 1 else finite.abs().sum()).item() or finite.abs().max().item() or 1.0
    generator = torch.Generator(tensor.device).manual_seed(seed)
    return size * torch.randn(tensor.shape, generator=generator, device=tensor.device)


def ignored_inputs(context: ExperimentContext) -> Finding | None:
    sample = context.failure
    if sample.constant:
        return None
    own = context.candidate({})
    for name, tensor in context.operands.items():
        if not tensor.numel():
            continue
        # Integers are only shuffled, so that an index stays in range.
        changed = (tensor + _noise(tensor, 1).abs()).to(tensor.dtype) if name in floats(context) else _shuffled(tensor)
        with contextlib.suppress(NotRunnable):
            moved = (
                sample.pick(context.reference({name: changed})) - sample.pick(sample.baseline)
            ).abs() > 20 * sample.unit
            if moved.any() and same_bits(own, context.candidate({name: changed})):
                summary = (
                    f"Its {sample.name} stays the same to the bit when {name} changes, and the reference's does not."
                )
                return Finding("mask" if is_mask(tensor) else "missing-term", summary, True)
    return None


def _shuffled(tensor: Tensor) -> Tensor:
    return tensor.flatten().roll(1).view(tensor.shape)


def is_redrawn(context: ExperimentContext) -> bool:
    """For inputs that differ a little, rounding errors are new ones, and a wrong formula's stay as they were."""
    sample = context.failure
    nearby = {name: (each + _noise(each, 2) * 2**-7).to(each.dtype) for name, each in floats(context).items()}
    anywhere = torch.cat([sample.in_box(2048), sample.bad[: 2048 * (sample.check.metrics.share < 0.01)]])
    before, after = (
        (
            sample.pick(context.candidate(changes), anywhere) - sample.pick(context.reference(changes), anywhere)
        ).nan_to_num(0, 0, 0)
        for changes in ({}, nearby)
    )
    return bool(nearby) and bool((after - before).norm() > 0.45 * before.norm())


def hidden_dependence(context: ExperimentContext) -> Finding | None:
    """Under a wrong mask an element sees more of an input than the reference's does, or less; never another part."""
    vague = None
    for index in _witnesses(context.failure):
        for name, tensor in floats(context).items():
            for axis in (axis for axis, size in enumerate(tensor.shape) if size > 1):
                with contextlib.suppress(NotRunnable):
                    start, stop = (probe := _Probe(context, index, name, axis)).seen()
                    if start == stop:  # another input may tell the position
                        vague = vague or probe.finding(start, stop)
                        break
                    if found := probe.finding(start, stop):
                        return found
        if vague:
            return vague
    return None


def _witnesses(sample: MismatchSample) -> Iterator[tuple[int, ...]]:
    """The worst element, and a large error from the middle, where a window has both of its edges."""
    yield (worst := sample.check.metrics.worst_index or ())
    errors = sample.error.abs().nan_to_num(posinf=0) * sample.wrong
    large = sample.index[errors >= errors[sample.wrong].median()] if sample.wrong.any() else sample.bad
    middle = torch.tensor([(start + stop - 1) / 2 for start, stop in sample.region])
    if (index := tuple(large[((large - middle) / (middle + 1)).square().sum(1).argmin()].tolist())) != worst:
        yield index


class _Probe:
    """One element of the output, against the positions along one axis of one input."""

    def __init__(self, context: ExperimentContext, index: tuple[int, ...], name: str, axis: int) -> None:
        assert context.sample
        self._context, self._sample, self._index, self._name, self._axis = context, context.sample, index, name, axis
        self._tensor = context.operands[name]
        self._length, self._noise = self._tensor.shape[axis], _noise(self._tensor, 3)

    def finding(self, start: int, stop: int) -> Finding | None:
        """From the span that the reference sees."""
        length, element = self._length, place(self._sample.info, self._index)
        if (start, stop) == (0, length):
            return None
        outside = [span for span in ((stop, length), (0, start)) if span[0] < span[1]]
        if any(self._moves(REFERENCE, span, sizes=(-12, 12, -1, 1)) for span in outside):  # it was only saturated
            return None
        extra = [span for span in outside if self._moves("", span)]
        edges = sorted({start, stop - 1} if start < stop else ())
        missed = [at for at in edges if not self._moves("", (at, at + 1), sizes=(4, -4))]
        if extra and start == stop:
            return Finding("mask", f"{element} depends on {self._name}, and the reference's does not.", True)
        theirs = f"only {start:,}" + f"–{stop - 1:,}" * (stop - start > 1)
        along = f"of {self._name} along its axis {self._axis}"
        if extra and not missed and self._sees_all_of((start, stop)):
            late = extra[0][0] == stop
            nearest, rest = (stop, (stop + 1, length)) if late else (start - 1, (0, start - 1))
            further = rest[0] < rest[1] and self._moves("", rest)
            seen = f"positions {'after' if late else 'before'} {stop - 1 if late else start:,}"
            seen = seen if further else f"position {nearest:,}"
            return Finding("mask", f"{element} depends on {seen} {along}, where the reference sees {theirs}.", True)
        if extra or len(missed) != 1 or len(edges) != 2:
            return None
        # Off by one. A longer stretch that is not seen may as well be a lost carry, or a loop that ends early.
        at, inward = missed[0], missed[0] + (1 if missed[0] == start else -1)
        if not (self._moves(REFERENCE, (at, at + 1), units=20) and self._moves("", (inward, inward + 1))):
            return None
        summary = f"{element} does not depend on position {at:,} {along}, where the reference sees {theirs}."
        return Finding("mask", summary, True)

    def _sees_all_of(self, span: tuple[int, int]) -> bool:
        """A wrong stride strays too, and meets a few of the right elements by chance. A wrong mask keeps them all."""
        for axis, size in enumerate(self._tensor.shape):
            for at in {size // 2 + 1, size - 2, size - 1} & set(range(size)) if axis != self._axis else ():
                if self._moves(REFERENCE, span, units=20, only=(axis, at)) and not self._moves(
                    "", span, only=(axis, at)
                ):
                    return False
        return True

    def seen(self) -> tuple[int, int]:
        """The span that the reference's element depends on, by bisection."""
        length = self._length
        if not self._moves(REFERENCE, (0, length)):
            return 0, 0

        def unseen(leading: bool) -> int:
            low, high = 0, length - 1
            while low < high:
                count = 1 if low == 0 else (low + high + 1) // 2
                moves = self._moves(REFERENCE, (0, count) if leading else (length - count, length))
                low, high = (low, count - 1) if moves else (count, high)
            return low

        return unseen(leading=True), length - unseen(leading=False)

    def _moves(
        self,
        implementation: str,
        span: tuple[int, int],
        sizes: tuple[float, ...] = (4, -4),
        units: float = 0,
        only: tuple[int, int] | None = None,
    ) -> bool:
        """The reference must not move at all. A kernel may round otherwise, as under a shared maximum."""
        sample, context, at = self._sample, self._context, torch.tensor([self._index], dtype=torch.int64)
        before = sample.pick(sample.baseline if implementation else sample.actual, at)
        allowed = (units if implementation else 2) * sample.unit_at(at)
        for size in sizes:
            changed = self._tensor.clone()
            part, noise = (each.narrow(self._axis, span[0], span[1] - span[0]) for each in (changed, self._noise))
            part, noise = (part.select(*only), noise.select(*only)) if only else (part, noise)
            part.add_((size * noise).to(changed.dtype))
            after = sample.pick((context.reference if implementation else context.candidate)({self._name: changed}), at)
            if not (after == before or (after - before).abs() <= allowed or (after.isnan() and before.isnan())):
                return True
        return False
