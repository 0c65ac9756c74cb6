"""Decides whether a case is taken in blocks, and then takes the truth and examines the candidates in each."""

from collections.abc import Sequence
from dataclasses import replace as replace_fields
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from kernelscope.engine import exceptions
from kernelscope.engine.blockwise import thresholds
from kernelscope.engine.blockwise.candidates import BlockExamination
from kernelscope.engine.blockwise.splitting import Split, agrees, find_split, makes_choices, results_on
from kernelscope.engine.blockwise.stitching import Stitched
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import working_dtype
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64.kept_truth import KeptTruth, kept
from kernelscope.engine.float64.thresholds import BYTES_PER_INTERMEDIATE
from kernelscope.engine.float64.truth import Truth, bytes_needed, find_truth
from kernelscope.engine.loading import memory_budget
from kernelscope.engine.loading.calls import Calls
from kernelscope.schema.inexact import FORMATS
from kernelscope.schema.report import NoiseInfo
from kernelscope.schema.saved import TensorKey


class Blocks(NamedTuple):
    split: Split
    spans: list[range]
    whole_fits: bool  # in the memory that is free


def blocks_for(harness: Harness, reference: Reference) -> Blocks | None:
    """Returns the blocks of a case that is too large to take at once, if it can be split."""
    plan = harness.plan
    needed = bytes_needed(reference) + BYTES_PER_INTERMEDIATE * reference.largest_intermediate
    if needed <= min(thresholds.MOST_BYTES_AT_ONCE, thresholds.LEAST_BLOCK_BYTES):  # Asking what is free takes time.
        return None
    free = memory_budget.available(plan.case.device)
    # Upstream gradients, a state and a format's scales all depend on the whole case.
    is_indivisible = plan.case.backward or plan.loaded.op.steps or reference.stateful or plan.case.precision in FORMATS
    if needed <= min(thresholds.MOST_BYTES_AT_ONCE, free):
        return None
    if is_indivisible or plan.loaded.takes_expected_values or not reference.only_pytorch:
        return None
    harness.monitor.note("Looking for an axis along which to take the truth in blocks", timed=False)
    if not (split := find_split(harness, reference)):
        return None
    tensors = tensors_in([reference.call.inputs, reference.outputs])
    room = max(
        thresholds.LEAST_BLOCK_BYTES, thresholds.BLOCK_SHARE * sum(each.numel() * each.itemsize for each in tensors)
    )
    # Every block widens the inputs that are not split, and the weights, so one much smaller than those is a waste.
    room = max(room, thresholds.BYTES_PER_SHARED * split.shared_elements(reference.call))
    return Blocks(
        split,
        split.spans(split.length * min(room, thresholds.FREE_SHARE * free) / needed),
        needed <= thresholds.FREE_SHARE * free,
    )


def take_in_blocks(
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
