"""Decides whether a case is taken in blocks, and how large they are."""

from typing import NamedTuple

from kernelscope.engine.blockwise import thresholds
from kernelscope.engine.blockwise.splitting import Split, find_split
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64.thresholds import BYTES_PER_INTERMEDIATE
from kernelscope.engine.float64.truth import bytes_needed
from kernelscope.engine.loading import memory_budget
from kernelscope.schema.inexact import FORMATS
from kernelscope.schema.machine import CPU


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
    data = sum(each.numel() * each.itemsize for each in tensors_in([reference.call.inputs, reference.outputs]))
    wanted = block_bytes(needed, data, split.shared_elements(reference.call), on_gpu=plan.case.device != CPU)
    most = thresholds.FREE_SHARE * free
    return Blocks(split, split.spans(split.length * min(wanted, most) / needed), needed <= most)


def block_bytes(needed: int, data: int, shared_elements: int, on_gpu: bool) -> float:
    """Returns what one block's runs may take. Those of the whole take `needed`, for `data` bytes in and out."""
    # Every block widens the inputs that are not split, and the weights, so one much smaller than those is a waste.
    for_shared = thresholds.BYTES_PER_SHARED * shared_elements
    # Every block also has a fixed cost in Python, which on a GPU outweighs the arithmetic of a small one.
    for_speed = min(needed / thresholds.FEW_BLOCKS, thresholds.BUSY_GPU_BYTES) if on_gpu else 0.0
    return max(thresholds.LEAST_BLOCK_BYTES, thresholds.BLOCK_SHARE * data, for_shared, for_speed)
