"""Ops of flash-linear-attention, each with our reference and inputs."""

import maths
import recurrences
import torch
import torch.nn.functional as F
from fla.modules.activations.ops import logsigmoid, swiglu, swish
from fla.modules.causal_conv1d.ops import causal_conv1d
from fla.modules.fused_cross_entropy.ops import cross_entropy_loss
from fla.modules.fused_kl_div.ops import fused_kl_div_loss
from fla.modules.norm.fused_norm_gate import rms_norm_gated
from fla.modules.norm.l2norm import l2norm
from fla.modules.norm.layernorm import group_norm, layer_norm, rms_norm
from fla.modules.rotary.ops import rotary_embedding
from fla.modules.token_shift.ops import token_shift
from fla.ops.attn import parallel_attn
from fla.ops.delta_rule import chunk_delta_rule, fused_recurrent_delta_rule
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from fla.ops.gla import chunk_gla, fused_recurrent_gla
from fla.ops.hgrn import chunk_hgrn, fused_recurrent_hgrn
from fla.ops.linear_attn import chunk_linear_attn
from fla.ops.retention import chunk_retention
from fla.ops.rwkv6 import fused_recurrent_rwkv6
from fla.ops.simple_gla import chunk_simple_gla, fused_recurrent_simple_gla
from library_op import BF16, FP32, LibraryOp
from maths import EPS

VOCABULARY, HIDDEN, HEAD, GROUPS = 2003, 256, 64, 4
GATE_TEMPERATURE = 16  # The library's layers divide their log gates by this, so that a state lasts many steps.
SMOOTHING, Z_SCALE = 0.1, 1e-4


def _affine(draw, width):
    return {"x": draw.activations(width), "weight": draw.gain(width), "bias": draw.normal(width, std=0.2)}


def _rotary_inputs(draw):
    angles = maths.angles(torch.arange(draw.tokens), HEAD)
    x = draw.normal(draw.batch, draw.tokens, 4, HEAD)
    return {"x": x, "cos": angles.cos().to(BF16), "sin": angles.sin().to(BF16)}


def _two_projections(draw):
    activations = {name: draw.normal(draw.rows, HIDDEN) for name in ("x", "teacher")}
    weights = {name: draw.normal(VOCABULARY, HIDDEN, std=HIDDEN**-0.5) for name in ("weight", "teacher_weight")}
    return activations | weights


def _qkv(draw):
    return {name: draw.normal(*draw.steps, HEAD) for name in "qkv"}


def _with_state(draw):
    batch, _, heads = draw.steps
    return _qkv(draw) | {"state": draw.normal(batch, heads, HEAD, HEAD, dtype=FP32)}


def _log_gates(draw, *shape, dtype=BF16):
    return draw.through(lambda x: F.logsigmoid(x) / GATE_TEMPERATURE, *shape, dtype=dtype)


def _gated(draw):
    return _with_state(draw) | {"g": _log_gates(draw, *draw.steps, HEAD)}


def _gated_by_head(draw):
    return _with_state(draw) | {"g": _log_gates(draw, *draw.steps)}


def _delta(draw):
    """The keys have length 1, without which the delta rule diverges."""
    k = draw.through(lambda x: F.normalize(x, dim=-1), *draw.steps, HEAD)
    return _with_state(draw) | {"k": k, "beta": draw.through(torch.sigmoid, *draw.steps)}


def _gated_delta(draw):
    return _delta(draw) | {"g": _log_gates(draw, *draw.steps, dtype=FP32)}


def _hgrn(draw):
    batch, length = draw.steps[0], 2 * draw.steps[1]  # Its chunks have 128 steps.
    x, g = draw.normal(batch, length, 200), draw.through(F.logsigmoid, batch, length, 200)
    return {"x": x, "g": g, "state": draw.normal(batch, 200)}


def _recurrent(function, inputs, recurrence, renamed=None, options=None, **fields):
    """Returns an op that starts from a state, and returns its output and its last state."""
    names = {"state": "initial_state"} | (renamed or {})

    def kernel(**given):
        arguments = {names.get(name, name): each for name, each in given.items()}
        return function(**arguments, **options or {}, output_final_state=True)

    return LibraryOp(function.__name__, inputs, recurrence, kernel, **{"fp32_outputs": (1,)} | fields)


# The ops that take longest to compile come first, so that they start first.
SEQUENCE_MIXERS = [
    _recurrent(chunk_gla, _gated, recurrences.gated),
    _recurrent(chunk_delta_rule, _delta, recurrences.delta_rule),
    # The library refuses the backward pass of these two on Hopper, with Triton from 3.4 to 3.7.0.
    _recurrent(chunk_gated_delta_rule, _gated_delta, recurrences.delta_rule, backward=False),
    _recurrent(chunk_simple_gla, _gated_by_head, recurrences.gated_by_head, backward=False),
    _recurrent(chunk_retention, _with_state, recurrences.retention),
    _recurrent(chunk_linear_attn, _with_state, recurrences.linear, options={"normalize": False}),
    LibraryOp("parallel_attn", _qkv, maths.causal_attention, parallel_attn),
    _recurrent(fused_recurrent_gla, _gated, recurrences.gated, {"g": "gk"}),
    _recurrent(fused_recurrent_simple_gla, _gated_by_head, recurrences.gated_by_head),
    _recurrent(fused_recurrent_delta_rule, _delta, recurrences.delta_rule),
    # The library has no backward pass for this one.
    _recurrent(fused_recurrent_gated_delta_rule, _gated_delta, recurrences.delta_rule, backward=False),
    _recurrent(
        fused_recurrent_rwkv6,
        lambda draw: _gated(draw) | {"bonus": draw.normal(draw.steps[2], HEAD)},
        recurrences.rwkv6,
        {"q": "r", "g": "w", "bonus": "u"},
    ),
    _recurrent(chunk_hgrn, _hgrn, recurrences.hgrn),
    _recurrent(fused_recurrent_hgrn, _hgrn, recurrences.hgrn, fp32_outputs=()),
]

MODULES = [
    LibraryOp(
        "rms_norm",
        lambda draw: {"x": draw.activations(1024), "residual": draw.activations(1024), "weight": draw.gain(1024)},
        maths.add_rms_norm,
        lambda x, residual, weight: rms_norm(x, weight, None, residual, EPS, prenorm=True),
    ),
    LibraryOp(
        "layer_norm",
        lambda draw: _affine(draw, 1000),
        maths.layer_norm,
        lambda x, weight, bias: layer_norm(x, weight, bias, eps=EPS),
    ),
    LibraryOp(
        "group_norm",
        lambda draw: _affine(draw, 384),
        lambda x, weight, bias: maths.layer_norm(x.unflatten(-1, (GROUPS, -1))).flatten(-2) * weight + bias,
        lambda x, weight, bias: group_norm(x, weight, bias, eps=EPS, num_groups=GROUPS),
    ),
    LibraryOp(
        "rms_norm_gated",
        lambda draw: {"x": draw.activations(256), "gate": draw.activations(256), "weight": draw.gain(256)},
        lambda x, gate, weight: maths.swiglu(gate, maths.rms_norm(x, weight)),
        lambda x, gate, weight: rms_norm_gated(x, gate, weight, None, eps=EPS),
    ),
    LibraryOp(
        "l2norm",
        lambda draw: {"x": draw.activations(96)},
        lambda x: x * (x.square().sum(-1, keepdim=True) + EPS).rsqrt(),
        lambda x: l2norm(x, EPS),
    ),
    LibraryOp(
        "swiglu",
        lambda draw: {"gate": draw.activations(1376), "up": draw.activations(1376)},
        maths.swiglu,
        lambda gate, up: swiglu(gate, up),
    ),
    LibraryOp("swish", lambda draw: {"x": draw.activations(1000)}, lambda x: F.silu(x), lambda x: swish(x)),
    LibraryOp(
        "logsigmoid",
        lambda draw: {"x": draw.activations(512)},
        lambda x: F.logsigmoid(x) / GATE_TEMPERATURE,
        lambda x: logsigmoid(x, float(GATE_TEMPERATURE)),
    ),
    LibraryOp(
        "rotary",
        _rotary_inputs,
        lambda x, cos, sin: maths.rotate_halves(x, cos[:, None], sin[:, None]),
        rotary_embedding,
        constants=("cos", "sin"),
    ),
    LibraryOp(
        "causal_conv1d",
        lambda draw: _affine(draw, 320) | {"weight": draw.normal(320, 4, std=0.5)},
        maths.causal_convolution,
        lambda x, weight, bias: causal_conv1d(x, weight, bias, activation="silu")[0],
    ),
    LibraryOp("token_shift", lambda draw: {"x": draw.activations(320)}, lambda x: maths.delayed(x, 1) - x, token_shift),
    LibraryOp(
        "cross_entropy",
        lambda draw: {"logits": draw.normal(draw.rows, VOCABULARY, std=2.0), "labels": draw.labels(VOCABULARY)},
        lambda logits, labels: maths.cross_entropy(logits, labels, SMOOTHING, Z_SCALE),
        lambda logits, labels: cross_entropy_loss(logits, labels, SMOOTHING, lse_square_scale=Z_SCALE)[0],
        fp32_outputs=(0,),
    ),
    LibraryOp(
        "fused_kl_div",
        _two_projections,
        lambda x, teacher, weight, teacher_weight: maths.kl_divergence(
            (teacher @ teacher_weight.T).log_softmax(-1), (x @ weight.T).log_softmax(-1)
        ),
        lambda x, teacher, weight, teacher_weight: fused_kl_div_loss(x, teacher, weight, teacher_weight),
        fp32_outputs=(0,),
        constants=("teacher", "teacher_weight"),
    ),
]

OPS = [*SEQUENCE_MIXERS, *MODULES]
