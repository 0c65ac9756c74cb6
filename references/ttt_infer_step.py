"""The fast-weight layer of WAM-TTT, after LaCT ("Test-Time Training Done Right").

The reference is the whole forward pass; the candidates decode one token at a time. Tokens are rows throughout, and
per-head tensors are [B*H, tokens, width].
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.nn.functional import linear, silu, softplus

from kernelscope import AllOf, Candidate, Draw, NoWorseThan, Op, Preset, RelativeMax, Size, Steps
from kernelscope.references.common import upcast
from kernelscope.references.linear import default_weight
from kernelscope.schema.rules import Rule

Tensor = torch.Tensor
FastWeights = tuple[Tensor, ...]  # w0, w1, w2
BASE_LR = 0.01
STATE = ("w0", "w1", "w2")


class Layer(NamedTuple):
    w0: Tensor
    w1: Tensor
    w2: Tensor
    to_qkv: Tensor
    c_proj: Tensor
    lr_weight: Tensor
    lr_bias: Tensor
    ctx_lr_weight: Tensor
    ctx_lr_bias: Tensor
    o_norm: Tensor


def split_heads(layer: Layer, tokens: Tensor) -> Tensor:
    """Reshapes [B, tokens, H*width] to [B*H, tokens, width]."""
    return torch.unflatten(tokens, -1, (len(layer.w0), -1)).transpose(1, 2).flatten(0, 1)


def join_heads(layer: Layer, heads: Tensor) -> Tensor:
    return torch.unflatten(heads, 0, (-1, len(layer.w0))).transpose(1, 2).flatten(2)


def unit(u: Tensor) -> Tensor:
    return u.div(u.norm(dim=-1, keepdim=True) + 1e-5)


def fast_mlp(weights: FastWeights, u: Tensor) -> Tensor:
    w0, w1, w2 = weights
    return (silu(u @ w0) * (u @ w2)) @ w1


def rms_norm(o: Tensor, weight: Tensor) -> Tensor:
    values = upcast(o)
    return (values / (values.square().mean(-1, keepdim=True) + 1e-5).sqrt() * weight).to(o.dtype)


def rates(layer: Layer, logits: Tensor) -> list[Tensor]:
    return [split_heads(layer, lr) for lr in softplus(upcast(logits) + math.log(math.expm1(BASE_LR))).chunk(3, -1)]


def token_features(layer: Layer, x: Tensor) -> list[Tensor]:
    """Returns q, k, v and the three learning rates."""
    q, k, v = (split_heads(layer, part) for part in silu(linear(x, layer.to_qkv)).chunk(3, -1))
    return [unit(q), unit(k), v, *rates(layer, linear(x, layer.lr_weight, layer.lr_bias))]


def newton_schulz(gradient: Tensor, steps: int) -> Tensor:
    tall = gradient.shape[1] > gradient.shape[2]
    x: Tensor = (gradient.mT if tall else gradient).bfloat16()  # The contract has bf16 here for any dtype.
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(steps):
        a = x @ x.mT
        x = 3.4445 * x + (-4.7750 * a + 2.0315 * a @ a) @ x
    return x.mT if tall else x


def update(weights: FastWeights, norms: FastWeights, features: list[Tensor], ns_steps: int) -> FastWeights:
    """Takes one ascent step on sum(lr * <f(k), v>), and then gives each column back the length that it began with."""
    w0, w1, w2 = weights
    k, v, lr0, lr1, lr2 = features
    g, u, e = k @ w0, k @ w2, v @ w1.mT
    silu_slope = g.sigmoid() * (1 + g * (1 - g.sigmoid()))
    gradients = (
        (lr0 * k).to(k.dtype).mT @ (e * u * silu_slope),
        (lr1 * (silu(g) * u)).to(k.dtype).mT @ v,
        (lr2 * k).to(k.dtype).mT @ (e * silu(g)),
    )
    moved = (w + newton_schulz(gradient, ns_steps).to(w.dtype) for w, gradient in zip(weights, gradients, strict=True))
    return tuple(w * (norm / (w.norm(dim=1, keepdim=True) + 1e-5)) for w, norm in zip(moved, norms, strict=True))


def build_state(layer: Layer, ctx: Tensor, ns_steps: int) -> tuple[FastWeights, FastWeights]:
    """Returns the fast weights after the context, and the column lengths of the parameters."""
    weights = tuple(w.repeat(len(ctx), 1, 1) for w in layer[:3])
    norms = tuple(w.norm(dim=1, keepdim=True) for w in weights)
    if ctx.shape[1]:
        v = split_heads(layer, silu(ctx))
        lrs = rates(layer, linear(ctx, layer.ctx_lr_weight, layer.ctx_lr_bias))
        weights = update(weights, norms, [unit(v), v, *lrs], ns_steps)
    return weights, norms


def forward(x: Tensor, ctx: Tensor, layer: Layer, chunk: int, ns_steps: int) -> tuple[Tensor, list[FastWeights]]:
    """Returns y, and the fast weights before the first chunk and after each. A token sees nothing of its own chunk."""
    weights, norms = build_state(layer, ctx, ns_steps)
    history, heads = [weights], []
    for q, *features in zip(*(each.split(chunk, 1) for each in token_features(layer, x)), strict=True):
        heads.append(fast_mlp(history[-1], q))
        history.append(update(history[-1], norms, features, ns_steps))
    return linear(join_heads(layer, rms_norm(torch.cat(heads, 1), layer.o_norm)), layer.c_proj), history


def reference(x: Tensor, ctx: Tensor, layer: Layer, chunk: int, ns_steps: int, learn: bool) -> list[Tensor]:
    y, history = forward(x, ctx, layer, chunk, ns_steps)
    # Steps that learn end a chunk with the updated weights; frozen ones should still hold those that it was read with.
    states = history[1:] if learn else history[:-1]
    return [y, *(torch.stack(over_chunks) for over_chunks in zip(*states, strict=True))]


def _fp32_layer(draw: Draw, H: int, d: int, m: int) -> Layer:
    D, fp32 = H * d, torch.float32
    fast = [draw.normal(H, rows, columns, dtype=fp32) * (2 / rows) ** 0.5 for rows, columns in ((d, m), (m, d), (d, m))]
    slow = [default_weight(draw, 3 * D, D, fp32), default_weight(draw, D, D, fp32)]
    for _ in ("lr", "ctx_lr"):
        slow += [default_weight(draw, 3 * H, D, fp32), draw.uniform(3 * H, low=-(D**-0.5), high=D**-0.5, dtype=fp32)]
    return Layer._make([*fast, *slow, torch.ones(d)])


def _parameters(draw: Draw, H: int, d: int, inter_multi: int, unit_norm: bool, **_: Any) -> Layer:
    layer = _fp32_layer(draw, H, d, d * inter_multi)
    return layer if unit_norm else layer._replace(o_norm=draw.uniform(d, low=0.5, high=1.5, dtype=torch.float32))


def _arguments(x: Tensor, ctx: Tensor, layer: Layer, C: int, ns_steps: int, learn: bool, **_: Any) -> dict[str, Any]:
    layer = Layer._make(weight.to(x.dtype) for weight in layer)
    return {"x": x, "ctx": ctx, "layer": layer, "chunk": C, "ns_steps": ns_steps, "learn": learn}


def inputs(draw: Draw, **sizes: Any) -> dict[str, Any]:
    layer = _parameters(draw, **sizes)
    x, ctx = (draw.normal(sizes["B"], sizes[n], len(layer.c_proj), std=sizes["scale"]) for n in ("L", "Tc"))
    return _arguments(x, ctx, layer, **sizes)


def published_inputs(draw: Draw, **sizes: Any) -> dict[str, Any]:
    """Draws weights under seed 0 and data under seed 7, on the device, so a CPU and a GPU get different data."""
    layer = _parameters(draw, **sizes)
    generator = None if draw.device.type == "meta" else torch.Generator(draw.device).manual_seed(draw.seed + 7)
    x, ctx = (
        torch.empty(sizes["B"], sizes[n], len(layer.c_proj), dtype=draw.dtype, device=draw.device).normal_(
            0.0, sizes["scale"], generator=generator
        )
        for n in ("L", "Tc")
    )
    return _arguments(x, ctx, layer, **sizes)


def truth(given: Mapping[str, Any], draw: Draw, **sizes: Any) -> dict[str, Any]:
    """Returns the rounded data cast up to fp32, with the weights as they were before they were rounded."""
    return _arguments(given["x"].float(), given["ctx"].float(), _parameters(draw, **sizes), **sizes)


def rule(dtype: str, sizes: Mapping[str, Any]) -> Rule:
    if dtype != "fp32":  # The rule is published for bf16, and we apply it to fp16 too.
        return NoWorseThan("torch", 1.5, 1e-6)
    # Each update rounds to bf16, so a last-bit difference in fp32 can come out of it as a whole bf16 step.
    return RelativeMax(2**-7 if sizes["learn"] else 1e-3)


def sweep_rule(dtype: str, sizes: Mapping[str, Any]) -> Rule:
    if dtype != "fp32" or sizes["learn"]:
        return rule(dtype, sizes)
    return AllOf((RelativeMax(1.5e-3), RelativeMax(2e-4, against="torch")))


_PUBLISHED = {
    "B": 1,
    "L": 256,
    "H": 12,
    "d": 64,
    "C": 256,
    "Tc": 16,
    "inter_multi": 1,
    "ns_steps": 0,
    "scale": 1.0,
    "unit_norm": True,
    "learn": False,
}
_SMALL = {"L": 16, "H": 2, "d": 32, "C": 16, "Tc": 8, "unit_norm": False}
_KERNELS = "kernelscope.kernels.ttt_infer_step"
_FAST_AXES = {"chunk": "cdiv(L, C)", "head": "B * H"}

OP = Op(
    name="ttt_infer_step",
    family="Test-time training",
    summary="Decodes token by token with fast weights, against the whole forward pass. "
    "Unless it learns, it matches only over the first chunk.",
    formula="y = c_proj(rms_norm((silu(q·w0) · (q·w2))·w1))",
    sizes={
        "B": Size("Batch"),
        "L": Size("Tokens, one step each"),
        "H": Size("Heads"),
        "d": Size("Width of a head", maximum=256),
        "C": Size("Tokens to a chunk; the forward pass updates the fast weights after each"),
        "Tc": Size("Context tokens", minimum=0),
        "inter_multi": Size("Inner width, in multiples of d", maximum=16),
        "ns_steps": Size("Newton-Schulz steps. The step path uses none on the context", minimum=0, maximum=10),
        "scale": Size("Standard deviation of the tokens", minimum=0, kind="float"),
        "unit_norm": Size("Norm weights of one, as published; random ones hide less", kind="bool"),
        "learn": Size("The steps also update the fast weights at chunk ends, so error carries forward", kind="bool"),
    },
    presets={
        "published": Preset(_PUBLISHED, "The three-way check in fp32", inputs=published_inputs),
        "published-bf16": Preset({}, "The three-way check in bf16", dtype="bf16", inputs=published_inputs),
        "sweep-d32": Preset({"B": 4, "d": 32}, "From the wider sweep", inputs=published_inputs, published=sweep_rule),
        "sweep-d128": Preset({"B": 2, "d": 128}, "From the wider sweep", inputs=published_inputs, published=sweep_rule),
        "learning": Preset({"C": 32, "unit_norm": False, "learn": True}, "Eight updates of the fast weights"),
        "ragged": Preset(
            _SMALL | {"B": 2, "L": 11, "H": 3, "d": 20, "C": 4, "Tc": 5, "inter_multi": 4, "learn": True},
            "Odd widths, and a short last chunk",
        ),
        "small": Preset(_SMALL, "Quick in the interpreter"),
        "small-learning": Preset(_SMALL | {"L": 32, "C": 4, "learn": True}, "Eight updates, quick in the interpreter"),
    },
    inputs=inputs,
    reference=reference,
    truth=truth,
    candidates={
        "torch": Candidate(f"{_KERNELS}.steps:IN_PYTORCH"),
        "triton": Candidate(f"{_KERNELS}.in_triton:IN_TRITON", needs=("triton",)),
        "cuda": Candidate(f"{_KERNELS}.in_cuda:IN_CUDA", needs=("gpu", "nvrtc")),
    },
    baseline="torch",
    steps=Steps("token", "L", state_axis="chunk", state_every="C"),
    outputs={
        "y": {"batch": "B", "token": "L", "channel": "H * d"},
        "w0": _FAST_AXES | {"in": "d", "inner": "d * inter_multi"},
        "w1": _FAST_AXES | {"inner": "d * inter_multi", "out": "d"},
        "w2": _FAST_AXES | {"in": "d", "inner": "d * inter_multi"},
    },
    published=rule,
)
