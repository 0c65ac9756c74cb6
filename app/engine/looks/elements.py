"""The worst elements of a region, each in full."""

import torch
from msgspec.structs import replace

from kernelscope.engine.compare.blocks import index_in, take, whole
from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.looks.kept import kept_in
from kernelscope.engine.looks.measuring import errors_in, fused_cells, tensors_of
from kernelscope.engine.looks.readings import reading
from kernelscope.engine.run import Run
from kernelscope.model.rules import NOISE, unwritten_by
from kernelscope.model.views import (
    Element,
    Elements,
    Subject,
    WorstRequest,
)

_RUN = 2**13


def worst(run: Run, request: WorstRequest) -> Elements:
    """The elements of the region whose metric is largest in magnitude."""
    if request.subject.output in run.info.kept:
        at, indices, errors = kept_in(run, request.subject, request.region)
        order = _sizes(errors, request.subject).argsort(descending=True, stable=True)[: request.count]
        elements = _elements(run, request.subject, [(each,) for each in at[order].tolist()])
        return Elements(
            tuple(replace(each, index=tuple(indices[i].tolist())) for each, i in zip(elements, order, strict=True))
        )
    if indices_found := _worst_by_runs(run, request):
        return Elements(_elements(run, request.subject, indices_found))
    found: list[tuple[float, tuple[int, ...]]] = []
    for block, errors in errors_in(run, request.subject, request.region):
        sizes = _sizes(errors, request.subject)
        if len(found) == request.count and sizes.max().item() <= found[-1][0]:
            continue
        top, offsets = sizes.topk(min(request.count, len(sizes)))
        found += [(size, index_in(block, at)) for size, at in zip(top.tolist(), offsets.tolist(), strict=True)]
        found = sorted(found, key=lambda each: (-each[0], each[1]))[: request.count]
    return Elements(_elements(run, request.subject, [index for _, index in found]))


def _worst_by_runs(run: Run, request: WorstRequest) -> list[tuple[int, ...]] | None:
    """Of a whole tensor on a GPU. So many worst elements lie in as many worst runs, which one pass finds."""
    subject, tensor = request.subject, run.tensors[request.subject.actual, request.subject.output]
    count = tensor.numel()
    runs = fused_cells(run, subject, ((0, count),), [_RUN], flat=True) if request.region == whole(tensor) else None
    if runs is None:
        return None
    order = runs[:2].amax(0).nan_to_num(nan=torch.inf, posinf=torch.inf).argsort(descending=True, stable=True)
    at = (order[: request.count].sort().values[:, None] * _RUN + torch.arange(_RUN, device=tensor.device)).flatten()
    at = at[at < count]
    expected, actual, noise = tensors_of(run, subject, flat=True)
    errors = Errors(expected[at], actual[at], subject.limit, None if noise is None else noise[at])
    best = _sizes(errors, subject).argsort(descending=True, stable=True)[: request.count]
    return [index_in(request.region, offset) for offset in at[best].tolist()]


def _sizes(errors: Errors, subject: Subject) -> torch.Tensor:
    return errors.of(subject.metric).abs().nan_to_num(nan=torch.inf, posinf=torch.inf).flatten()


def _elements(run: Run, subject: Subject, indices: list[tuple[int, ...]]) -> tuple[Element, ...]:
    if not indices:
        return ()

    strides = run.tensors[subject.actual, subject.output].stride()
    offsets = torch.tensor([sum(at * stride for at, stride in zip(index, strides, strict=True)) for index in indices])

    def pick(name: str) -> torch.Tensor | None:
        tensor = run.tensors.get((name, subject.output))
        if tensor is None:
            return None
        return take(tensor.view(-1), offsets).cpu()

    picked = {side: values for side in run.info.sides_with(subject.output) if (values := pick(side)) is not None}
    noise, unwritten = pick(NOISE), pick(unwritten_by(subject.actual))
    errors = Errors(picked[subject.expected], picked[subject.actual], subject.limit, noise)
    measures = torch.stack([errors.signed, errors.relative, errors.ulp, errors.allowed.double(), errors.ratio], 1)
    return tuple(
        replace(
            Element(index, tuple(reading(side, values[i]) for side, values in picked.items()), *measures[i].tolist()),
            noise=None if noise is None else errors.noise[i].item(),
            unwritten=unwritten is not None and bool(unwritten[i]),
        )
        for i, index in enumerate(indices)
    )
