"""The step path that all three candidates share. They differ only in the core: unit, the fast MLP and the RMS norm."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear, silu

from kernelscope import Stepped
from kernelscope.references import ttt_infer_step as ttt

Tensor = torch.Tensor
Core = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]  # q [B*H, d], w0, w1, w2, the norm's weight


def start(x: Tensor, ctx: Tensor, layer: ttt.Layer, *_: Any) -> dict[str, Any]:
    weights, norms = ttt.build_state(layer, ctx, ns_steps=0)  # It is 0 as published, whatever the layer's setting.
    return dict(zip(ttt.STATE, weights, strict=True)) | {"norms": norms, "pending": []}


def step(
    core: Core,
    t: int,
    state: dict[str, Any],
    x: Tensor,
    ctx: Tensor,
    layer: ttt.Layer,
    chunk: int,
    ns_steps: int,
    learn: bool,
) -> Tensor:
    token = x[:, t]
    w0, w1, w2 = (state[name] for name in ttt.STATE)
    q = silu(linear(token, layer.to_qkv[: token.shape[-1]])).view(len(w0), -1)
    y = linear(core(q, w0, w1, w2, layer.o_norm).view_as(token), layer.c_proj)
    if learn:
        state["pending"].append(ttt.token_features(layer, token[:, None])[1:])
        if len(state["pending"]) == chunk or t + 1 == x.shape[1]:
            features = [torch.cat(tokens, 1) for tokens in zip(*state["pending"], strict=True)]
            state.update(zip(ttt.STATE, ttt.update((w0, w1, w2), state["norms"], features, ns_steps), strict=True))
            state["pending"] = []
    return y


def with_core(core: Core) -> Stepped:
    return Stepped(start, partial(step, core))


def eager_core(q: Tensor, w0: Tensor, w1: Tensor, w2: Tensor, norm_weight: Tensor) -> Tensor:
    return ttt.rms_norm(ttt.fast_mlp((w0, w1, w2), ttt.unit(q[:, None])), norm_weight)[:, 0]


IN_PYTORCH = with_core(eager_core)
