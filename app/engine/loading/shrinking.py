"""Makes a case small enough for the interpreter."""

import math
from collections.abc import Collection

import torch

from kernelscope.engine.common.nested import tensors_by_name, tensors_in
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.calls import Calls
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.loading.resizing import Lengths, lengths_of, resized
from kernelscope.schema.errors import usage_error

MOST_BYTES = 2**26  # that a case may need
_KEPT = (256, 64, 16, 4, 1)  # a size keeps what it leaves over of the largest of these that it can


def current_lengths(plan: Plan) -> tuple[Lengths, Arguments]:
    """Returns what `resized` needs. Only an op with no sizes of its own has its inputs made for that."""
    if own := lengths_of(plan, {}):
        return own, Arguments({})
    arguments = plan.arguments or Calls(plan).arguments
    return lengths_of(
        plan, {name: tuple(each.shape) for name, each in tensors_by_name(arguments.inputs).items()}
    ), arguments


def shrunk(plan: Plan, excess: float, spared: Collection[str] = ()) -> Plan:
    """Halves the largest size, again and again. The `spared` ones are halved only when no other can be."""
    old, arguments = current_lengths(plan)
    own = not arguments.inputs
    # A file's other constants, such as its block sizes, must stay as they are.
    new = {name: size for name, size in old.items() if not own or name in (plan.loaded.input_sizes or old)}
    # An axis that integers index must keep its length, since on a GPU an index past it ends the process's context.
    integers = (
        each for each in tensors_in(arguments.inputs) if each.dtype in (torch.int32, torch.int64) and each.numel()
    )
    highest = [int(each.max()) for each in integers]
    new = {name: size for name, size in new.items() if not any(1 < each <= size for each in highest)}
    for _ in range(math.ceil(math.log2(max(2.0, excess)))):
        halves = (new | {name: _half(new[name])} for name in sorted(new, key=lambda name: (name in spared, -new[name])))
        valid = (each for each in halves if not own or plan.loaded.info.accepts({**plan.sizes, **each}))
        new = next((each for each in valid if each != new), new)
    if new.items() <= old.items():
        raise usage_error("The case is too large for the interpreter, and has no size that could be made smaller.")
    return resized(plan, arguments, old, new)


def _half(size: int) -> int:
    tile = next((tile for tile in _KEPT if size >= 2 * tile), 0)
    return size // tile // 2 * tile + size % tile if tile and size > 8 else size
