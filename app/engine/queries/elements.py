"""The worst elements of a region, each in full."""

import torch
from msgspec.structs import replace

from kernelscope.engine.compare.blocks import index_in, take, whole
from kernelscope.engine.compare.errors import Errors
from kernelscope.engine.queries.excerpts import kept_in
from kernelscope.engine.queries.stored_values import stored_value
from kernelscope.engine.run import Run
from kernelscope.schema.queries import Element, Elements, ErrorMap, WorstRequest
from kernelscope.schema.rules import truth_for
from kernelscope.schema.saved import Role

_CHUNK = 2**13


def worst(run: Run, request: WorstRequest) -> Elements:
    """Returns the elements of the region whose metric is largest in magnitude."""
    if request.error_map.output in run.info.kept:
        at, indices, errors = kept_in(run, request.error_map, request.region)
        order = _sizes(errors, request.error_map).argsort(descending=True, stable=True)[: request.count]
        elements = _elements(run, request.error_map, [(each,) for each in at[order].tolist()])
        return Elements(
            tuple(replace(each, index=tuple(indices[i].tolist())) for each, i in zip(elements, order, strict=True))
        )
    if indices_found := _worst_by_chunks(run, request):
        return Elements(_elements(run, request.error_map, indices_found))
    found: list[tuple[float, tuple[int, ...]]] = []
    for block, errors in run.operands(request.error_map).errors(request.region):
        sizes = _sizes(errors, request.error_map)
        if len(found) == request.count and sizes.max().item() <= found[-1][0]:
            continue
        top, offsets = sizes.topk(min(request.count, len(sizes)))
        found += [(size, index_in(block, at)) for size, at in zip(top.tolist(), offsets.tolist(), strict=True)]
        found = sorted(found, key=lambda each: (-each[0], each[1]))[: request.count]
    return Elements(_elements(run, request.error_map, [index for _, index in found]))


def _worst_by_chunks(run: Run, request: WorstRequest) -> list[tuple[int, ...]] | None:
    """Finds the worst elements of a whole tensor on a GPU. The N worst lie in the N worst chunks of one pass."""
    operands = run.operands(request.error_map)
    tensor, count = operands.actual, operands.actual.numel()
    if request.region != whole(tensor):
        return None
    if (chunks := operands.flat().fused_cells(request.error_map.metric, ((0, count),), [_CHUNK])) is None:
        return None
    order = chunks[:2].amax(0).nan_to_num(nan=torch.inf, posinf=torch.inf).argsort(descending=True, stable=True)
    at = (order[: request.count].sort().values[:, None] * _CHUNK + torch.arange(_CHUNK, device=tensor.device)).flatten()
    at = at[at < count]
    best = _sizes(operands.errors_at(at), request.error_map).argsort(descending=True, stable=True)[: request.count]
    return [index_in(request.region, offset) for offset in at[best].tolist()]


def _sizes(errors: Errors, error_map: ErrorMap) -> torch.Tensor:
    return errors.of(error_map.metric).abs().nan_to_num(nan=torch.inf, posinf=torch.inf).flatten()


def _elements(run: Run, error_map: ErrorMap, indices: list[tuple[int, ...]]) -> tuple[Element, ...]:
    if not indices:
        return ()

    strides = run.values(error_map.actual, error_map.output).stride()
    offsets = torch.tensor([sum(at * stride for at, stride in zip(index, strides, strict=True)) for index in indices])

    def pick(role: Role, implementation: str | None) -> torch.Tensor | None:
        tensor = run.find(role, implementation, error_map.output)
        return None if tensor is None else take(tensor.view(-1), offsets).cpu()

    names = run.info.implementations_with(error_map.output)
    picked = {name: values for name in names if (values := pick("values", name)) is not None}
    own_noise, unwritten = pick("noise", error_map.actual), pick("unwritten", error_map.actual)
    ties = pick("ties", error_map.actual) if error_map.expected == truth_for(error_map.actual) else None
    output = run.info.output(error_map.output)
    noise = pick("noise", None) if own_noise is None else own_noise
    errors = Errors(picked[error_map.expected], picked[error_map.actual], error_map.limit, noise)
    measures = torch.stack([errors.signed, errors.relative, errors.ulp, errors.allowed.double(), errors.ratio], 1)
    return tuple(
        replace(
            Element(
                index,
                tuple(
                    stored_value(implementation, values[i], output, run.info.case.precision)
                    for implementation, values in picked.items()
                ),
                *measures[i].tolist(),
            ),
            unwritten=unwritten is not None and bool(unwritten[i]),
            tie=ties is not None and bool(ties[i]),
            is_index=output.indices,
        )
        for i, index in enumerate(indices)
    )
