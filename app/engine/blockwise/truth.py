"""Takes the truth of a large case block by block, and examines the candidates in each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace as replace_fields
from functools import partial

import torch
from msgspec.structs import replace

from kernelscope.engine import exceptions
from kernelscope.engine.blockwise.candidates import BlockExamination
from kernelscope.engine.blockwise.sizing import Blocks
from kernelscope.engine.blockwise.splitting import agrees, makes_choices, results_on
from kernelscope.engine.blockwise.stitching import Stitched
from kernelscope.engine.common.tensors import working_dtype
from kernelscope.engine.examination import Examination
from kernelscope.engine.execution.candidate import Candidate
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64.kept_truth import KeptTruth, kept
from kernelscope.engine.float64.truth import OUT_OF_MEMORY, Truth, find_truth
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.report import Logic, NoiseInfo
from kernelscope.schema.saved import TensorKey


def examine_large_case(
    harness: Harness,
    calls: Calls,
    reference: Reference,
    blocks: Blocks,
    candidates: Mapping[str, Candidate],
    why_no_float64: Callable[[str], str | None],
) -> KeptTruth | str:
    """Returns the truth, or why there is none, and examines the candidates. Where blocks fail, it takes the whole."""
    examined = [
        BlockExamination(harness, blocks.split, name, each, why_no_float64(name)) for name, each in candidates.items()
    ]
    try:
        truth = _take_in_blocks(harness, calls, reference, blocks, examined)
        if truth is None:
            whole = find_truth(harness, calls, reference)
            for name, each in candidates.items():
                Examination(harness, calls, name, each, reference).run(whole, why_no_float64(name))
            truth = whole if isinstance(whole, str) else kept(whole, reference.outputs)
    except (MemoryError, torch.OutOfMemoryError):
        truth = OUT_OF_MEMORY
    if isinstance(truth, str):
        for each in candidates.values():
            each.observed = replace(each.observed, logic=Logic("unknown", truth))
    return truth


def _take_in_blocks(
    harness: Harness, calls: Calls, reference: Reference, blocks: Blocks, examined: Sequence[BlockExamination]
) -> KeptTruth | str | None:
    """Returns the truth, or why there is none. It adds to the candidates what an examination of the whole would.

    It gives up, with None, if a block alone gives another result, or if the whole fits and may show more.
    """
    split, spans, whole_fits = blocks
    stitched, whole = Stitched(split, {name: each.dtype for name, each in reference.outputs.items()}), None
    owners: dict[TensorKey, BlockExamination] = {}
    for number, span in enumerate(spans, 1):
        harness.monitor.note(f"Working out the truth and its noise: block {number} of {len(spans)}", timed=False)
        harness.monitor.advance(number - 1, len(spans))
        own = calls.with_inputs(inputs := split.of_inputs(calls.arguments.inputs, span))
        outputs, padding = (split.of_outputs(each, span) for each in (reference.outputs, reference.padding))
        part = replace_fields(reference, call=reference.call.with_inputs(inputs), outputs=outputs, padding=padding)
        if (truth := _truth_of_block(harness, own, part)) is None or isinstance(truth, str):
            return None if whole_fits else truth
        found = kept(truth, outputs)
        whole = _joined(whole, found) if whole else found._replace(tensors={})
        parts = dict(found.tensors)
        for each in examined:
            block = each.examine(
                own, part, truth, split.of_outputs(each.candidate.outputs, span), number in (1, len(spans))
            )
            if each.needs_whole and whole_fits:
                return None
            parts |= block.tensors
            owners |= dict.fromkeys(block.tensors, each)
        labels = {None, *(each.candidate.observed.name for each in examined)}
        for key in (key for key in parts if key.role == "noise" and key.implementation in labels):
            # The whole has one slack, and the limit of each element must stay what its block has made it.
            parts[key] = parts[key] * (found.noise[str(key.output)].slack / whole.noise[str(key.output)].slack)
        stitched.add(span, parts)
        del truth, found, parts
    assert whole
    for key, owner in owners.items():
        owner.candidate.tensors[key] = stitched.tensors.pop(key)
    for each in examined:
        each.finish()
        note = f"The case is large, so its truth was taken in {len(spans)} blocks along {split}"
        note += f", and {each.float64_runs} of them were run in float64." if each.float64_runs else "."
        observed = each.candidate.observed
        each.candidate.observed = replace(observed, warnings=(*observed.warnings, note))
    return whole._replace(tensors=stitched.tensors)


def _truth_of_block(harness: Harness, calls: Calls, reference: Reference) -> Truth | str | None:
    """Returns None if the reference is random, or gives on this block alone what it did not give within the whole."""
    inputs = reference.call.inputs
    try:
        alone = results_on(harness, reference, inputs)
    except Exception as error:
        exceptions.raise_if_fatal(error)
        return None
    is_alike = partial(agrees, reference.outputs, alone, reference.padding, working_dtype(inputs))
    is_same = is_alike(strictly=True)
    if not (is_same or is_alike()):
        return None
    del alone, is_alike
    if isinstance(truth := find_truth(harness, calls, reference), str):
        return truth
    return None if truth.first.seen.work.random or not (is_same or makes_choices(truth)) else truth


def _joined(whole: KeptTruth, block: KeptTruth) -> KeptTruth:
    def joined(one: NoiseInfo, other: NoiseInfo) -> NoiseInfo:
        return replace(one, exact=one.exact and other.exact, zero=one.zero and other.zero)

    errors = {name: max(each, whole.not_upcast.get(name, 0.0)) for name, each in block.not_upcast.items()}
    noise = {name: joined(each, block.noise[name]) for name, each in whole.noise.items()}
    return whole._replace(noise=noise, not_upcast=whole.not_upcast | errors)
