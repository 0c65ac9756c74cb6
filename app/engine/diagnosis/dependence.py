"""Experiments that perturb the inputs, to see what the candidate's result depends on, and what the reference's does."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from kernelscope.engine.common.tensors import same_bits
from kernelscope.engine.diagnosis import thresholds
from kernelscope.engine.diagnosis.context import Changes, ExperimentContext, NotRunnable
from kernelscope.engine.diagnosis.conventions import is_packed
from kernelscope.engine.diagnosis.fault_injection import floats, is_mask
from kernelscope.engine.diagnosis.mismatches import MismatchSample
from kernelscope.engine.diagnosis.regions import span_text
from kernelscope.schema.findings import Finding
from kernelscope.schema.formatting import place

Tensor = torch.Tensor


def _noise(tensor: Tensor, seed: int) -> Tensor:
    """Returns normal noise that is as large as the tensor's own spread."""
    finite = tensor.float().nan_to_num(0, 0, 0)
    size = (finite.std() if tensor.numel() > 1 else finite.abs().sum()).item() or finite.abs().max().item() or 1.0
    generator = torch.Generator(tensor.device).manual_seed(seed)
    return size * torch.randn(tensor.shape, generator=generator, device=tensor.device)


def ignored_inputs(context: ExperimentContext) -> Finding | None:
    """Looks for an input that changes the reference's result, and not one bit of the candidate's."""
    sample = context.mismatches
    if sample.is_constant:
        return None
    own = context.candidate({})
    for name, tensor in context.operands.items():
        if not tensor.numel():
            continue
        # Integers are only shuffled, so that an index stays in range.
        changed = (tensor + _noise(tensor, 1).abs()).to(tensor.dtype) if name in floats(context) else _shuffled(tensor)
        with contextlib.suppress(NotRunnable):
            change = sample.pick(context.reference({name: changed})) - sample.pick(sample.reference)
            moved = change.abs() > thresholds.DEPENDENCE_ROUNDINGS * sample.rounding
            if moved.any() and same_bits(own, context.candidate({name: changed})):
                summary = (
                    f"Its {sample.name} stays the same to the bit when {name} changes, and the reference's does not."
                )
                return Finding("mask" if is_mask(tensor) else "missing-term", summary, True)
    return None


def _shuffled(tensor: Tensor, shift: int = 1) -> Tensor:
    return tensor.flatten().roll(shift).view(tensor.shape)


def error_changes_for_nearby_inputs(context: ExperimentContext) -> bool:
    """Says whether the error is a new one for nearby inputs, as rounding's is and a wrong formula's is not."""
    sample = context.mismatches
    nearby = {
        name: (each + _noise(each, 2) * thresholds.NEARBY).to(each.dtype) for name, each in floats(context).items()
    }
    anywhere = sample.random_indices(thresholds.REGION_SAMPLE)
    if sample.check.metrics.share < thresholds.RARE_MISMATCHES:
        anywhere = torch.cat([anywhere, sample.mismatches[: thresholds.REGION_SAMPLE]])
    before, after = (
        (
            sample.pick(context.candidate(changes), anywhere) - sample.pick(context.reference(changes), anywhere)
        ).nan_to_num(0, 0, 0)
        for changes in ({}, nearby)
    )
    return bool(nearby) and bool((after - before).norm() > thresholds.NEW_ERROR_SHARE * before.norm())


def wrong_dependence(context: ExperimentContext) -> Finding | None:
    """Looks for a wrong mask: an element that reads more of an input than the reference's does, or less."""
    suggested = None
    for index in _elements_to_probe(context.mismatches):
        for name, tensor in floats(context).items():
            for axis in (axis for axis, size in enumerate(tensor.shape) if size > 1):
                with contextlib.suppress(NotRunnable):
                    start, stop = (probe := _DependenceProbe(context, index, name, axis)).reference_span()
                    if start == stop:  # Another input may tell the position.
                        suggested = suggested or probe.finding(start, stop)
                        break
                    if (found := probe.finding(start, stop)) and found.confirmed:
                        return found
                    suggested = suggested or found
    return suggested


def _elements_to_probe(sample: MismatchSample) -> Iterator[tuple[int, ...]]:
    """Yields the worst element, and a large error from the middle, where a window has both of its edges."""
    yield (worst := sample.check.metrics.worst_index or ())
    errors = sample.error.abs().nan_to_num(posinf=0) * sample.wrong
    large = sample.index[errors >= errors[sample.wrong].median()] if sample.wrong.any() else sample.mismatches
    middle = torch.tensor([(start + stop - 1) / 2 for start, stop in sample.region])
    if (index := tuple(large[((large - middle) / (middle + 1)).square().sum(1).argmin()].tolist())) != worst:
        yield index


class _DependenceProbe:
    """Finds the positions, along one axis of one input, on which one element of the output depends."""

    def __init__(self, context: ExperimentContext, index: tuple[int, ...], name: str, axis: int) -> None:
        self._context, self._sample = context, context.mismatches
        self._index, self._name, self._axis = index, name, axis
        self._tensor = context.operands[name]
        self._length, self._noise = self._tensor.shape[axis], _noise(self._tensor, 3)

    def finding(self, start: int, stop: int) -> Finding | None:
        """Returns how the candidate departs from the span on which the reference depends, if a mask explains it."""
        length, element = self._length, place(self._sample.info, self._index)
        if (start, stop) == (0, length):
            return None
        outside = [span for span in ((stop, length), (0, start)) if span[0] < span[1]]
        if any(self._reference_moves(span, sizes=thresholds.SATURATION_PERTURBATIONS) for span in outside):
            return None  # The reference was only saturated.
        extra = [span for span in outside if self._candidate_moves(span)]
        edges = sorted({start, stop - 1} if start < stop else ())
        missed = [at for at in edges if not self._candidate_moves((at, at + 1))]
        if extra and start == stop:
            return Finding("mask", f"{element} depends on {self._name}, and the reference's does not.")
        theirs = f"only {span_text(start, stop)}"
        along = f"of {self._name} along its axis {self._axis}"
        if extra and not missed and self._sees_all_of((start, stop)):
            late = extra[0][0] == stop
            nearest, rest = (stop, (stop + 1, length)) if late else (start - 1, (0, start - 1))
            further = rest[0] < rest[1] and self._candidate_moves(rest)
            seen = f"positions {'after' if late else 'before'} {stop - 1 if late else start:,}"
            seen = seen if further else f"position {nearest:,}"
            # A wrong index or a wrong reduction reaches beyond a single position as well as a wrong mask does.
            is_mask_edge = stop - start > 1 or (start == 0 and not further)
            summary = f"{element} depends on {seen} {along}, where the reference sees {theirs}."
            return None if self._ends_at_zeros(extra[0]) else Finding("mask", summary, is_mask_edge)
        if extra or len(missed) != 1 or len(edges) != 2:
            return None
        # Only an off-by-one counts. A longer stretch may as well be a lost carry, or a loop that ends early.
        at, inward = missed[0], missed[0] + (1 if missed[0] == start else -1)
        needed = self._reference_moves((at, at + 1), roundings=thresholds.DEPENDENCE_ROUNDINGS)
        if not (needed and self._candidate_moves((inward, inward + 1))):
            return None
        summary = f"{element} does not depend on position {at:,} {along}, where the reference sees {theirs}."
        return Finding("mask", summary, True)

    def _ends_at_zeros(self, outside: tuple[int, int]) -> bool:
        """Says whether the reference leaves a span out only since the weights that it meets there happen to be zero."""
        context, data = self._context, floats(self._context)
        others = {
            name: each
            for name, each in context.operands.items()
            if name != self._name and (not is_mask(each) if name in data else is_packed(each))
        }

        def moves(shift: int) -> bool:
            shuffled = {name: _shuffled(each, shift) for name, each in others.items()}

            def run(changes: Changes) -> Tensor:
                return context.reference({**shuffled, **changes})

            return self._moves(run, run({}), outside, thresholds.PERTURBATIONS, 0, None)

        return bool(others) and any(map(moves, thresholds.DATA_SHIFTS))

    def _sees_all_of(self, span: tuple[int, int]) -> bool:
        """Says whether the candidate reads all that the reference does in the span.

        A wrong mask keeps all of the right elements, and a wrong stride meets only a few of them by chance.
        """
        for axis, size in enumerate(self._tensor.shape):
            for at in {size // 2 + 1, size - 2, size - 1} & set(range(size)) if axis != self._axis else ():
                needed = self._reference_moves(span, roundings=thresholds.DEPENDENCE_ROUNDINGS, only=(axis, at))
                if needed and not self._candidate_moves(span, only=(axis, at)):
                    return False
        return True

    def reference_span(self) -> tuple[int, int]:
        """Returns the span on which the reference's element depends, found by bisection."""
        length = self._length
        if not self._reference_moves((0, length)):
            return 0, 0

        def unseen(leading: bool) -> int:
            low, high = 0, length - 1
            while low < high:
                count = 1 if low == 0 else (low + high + 1) // 2
                moves = self._reference_moves((0, count) if leading else (length - count, length))
                low, high = (low, count - 1) if moves else (count, high)
            return low

        return unseen(leading=True), length - unseen(leading=False)

    def _reference_moves(
        self,
        span: tuple[int, int],
        sizes: tuple[float, ...] = thresholds.PERTURBATIONS,
        roundings: float = 0,
        only: tuple[int, int] | None = None,
    ) -> bool:
        return self._moves(self._context.reference, self._sample.reference, span, sizes, roundings, only)

    def _candidate_moves(self, span: tuple[int, int], only: tuple[int, int] | None = None) -> bool:
        sizes, roundings = thresholds.PERTURBATIONS, float(thresholds.CANDIDATE_ROUNDINGS)
        if self._sample.logic != "differs":  # Convolutions by Winograd or FFT round in what they do not depend on.
            rounding = self._sample.rounding_at(torch.tensor([self._index], dtype=torch.int64)).item()
            least = thresholds.LEAST_LEAK * self._sample.check.metrics.rms_expected
            roundings = max(roundings, least / rounding if rounding else 0)
        return self._moves(self._context.candidate, self._sample.actual, span, sizes, roundings, only)

    def _moves(
        self,
        run: Callable[[Changes], Tensor],
        unperturbed: Tensor,
        span: tuple[int, int],
        sizes: tuple[float, ...],
        roundings: float,
        only: tuple[int, int] | None,
    ) -> bool:
        """Says whether perturbing the span moves the element by more than `roundings`.

        `only` confines the perturbation to one position along another axis.
        """
        sample, at = self._sample, torch.tensor([self._index], dtype=torch.int64)
        before, allowed = sample.pick(unperturbed, at), roundings * sample.rounding_at(at)
        for size in sizes:
            changed = self._tensor.clone()
            part, noise = (each.narrow(self._axis, span[0], span[1] - span[0]) for each in (changed, self._noise))
            part, noise = (part.select(*only), noise.select(*only)) if only else (part, noise)
            part.add_((size * noise).to(changed.dtype))
            after = sample.pick(run({self._name: changed}), at)
            if not (after == before or (after - before).abs() <= allowed or (after.isnan() and before.isnan())):
                return True
        return False
