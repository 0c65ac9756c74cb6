"""How many tokens go to each local expert."""

import torch

from kernelscope import Draw, Op, Size
from kernelscope.references.common import Inputs, fill, in_triton, presets

Tensor = torch.Tensor


def count_expert_num_tokens(topk_ids: Tensor, num_local_experts: int, expert_map: Tensor | None = None) -> Tensor:
    ids = topk_ids[topk_ids >= 0]
    local = ids if expert_map is None else expert_map[ids]
    return (local[:, None] == torch.arange(num_local_experts, device=ids.device)).sum(0).int()


def inputs(draw: Draw, T: int, K: int, E: int, mapped: bool) -> Inputs:
    if not mapped:
        return {"topk_ids": draw.integers(T, K, high=E), "num_local_experts": E, "expert_map": None}
    # Half of the experts are held elsewhere. The last is local, so an id of -1 that indexed the map would be counted.
    order = draw.permutation(2 * E - 1) + 1
    expert_map = torch.cat([order.masked_fill(order >= E, -1), torch.tensor([0])]).int()
    return {"topk_ids": draw.integers(T, K, low=-1, high=2 * E), "num_local_experts": E, "expert_map": expert_map}


OP = Op(
    name="count_expert_num_tokens",
    family="Mixture of experts",
    summary="Counts the tokens that go to each local expert. Negative ids are dropped.",
    formula="counts[e] = #{ids ≥ 0 : expert_map[id] = e}",
    sizes={
        "T": Size("Tokens"),
        "K": Size("Experts for a token"),
        "E": Size("Local experts"),
        "mapped": Size("Ids are global, and some are -1", kind="bool"),
    },
    dtypes=("int64",),
    presets=presets(
        inputs,
        default={"T": 600, "K": 2, "E": 8, "mapped": True},
        published=("No map, and no negative id", {"T": 128, "mapped": False}),
        small={"T": 100},
        ragged={"T": 347, "K": 3, "E": 5},
        large={"T": 65536, "K": 8, "E": 128},
        unused=("All tokens go to one expert", {"mapped": False}, fill(topk_ids=3)),
        one_expert=("E is 1", {"E": 1}),
    ),
    inputs=inputs,
    reference=count_expert_num_tokens,
    candidates=in_triton("count_expert_num_tokens"),
    outputs={"counts": ("E",)},
)
