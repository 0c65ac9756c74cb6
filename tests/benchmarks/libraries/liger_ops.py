"""Ops of Liger-Kernel, each with our reference and inputs."""

import maths
import torch
import torch.nn.functional as F
from library_op import BF16, FP32, IGNORED, LibraryOp
from liger_kernel.ops.attn_res import LigerAttnResFunction
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.dyt import LigerDyTFunction
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
from liger_kernel.ops.fused_ce_tvd import LigerFusedCETVDFunction
from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction
from liger_kernel.ops.fused_linear_jsd import LigerFusedLinearJSDFunction
from liger_kernel.ops.fused_neighborhood_attention import LigerFusedNeighborhoodAttentionFunction
from liger_kernel.ops.geglu import LigerGELUMulFunction
from liger_kernel.ops.group_norm import LigerGroupNormFunction
from liger_kernel.ops.jsd import LigerJSDFunction
from liger_kernel.ops.kl_div import LigerKLDivLossFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.llama4_rope import LigerLlama4RopeFunction
from liger_kernel.ops.modulated_rms_norm import LigerModulatedRMSNormFunction
from liger_kernel.ops.multi_token_attention import LigerMultiTokenAttentionFunction
from liger_kernel.ops.poly_norm import LigerPolyNormFunction
from liger_kernel.ops.qwen2vl_mrope import LigerQwen2VLMRopeFunction
from liger_kernel.ops.relu_squared import LigerReLUSquaredFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from liger_kernel.ops.sparsemax import LigerSparsemaxFunction
from liger_kernel.ops.swiglu import LigerFusedGateUpSiLUMulFunction, LigerSiLUMulFunction
from liger_kernel.ops.tvd import LigerTVDLossFunction
from maths import EPS

VOCABULARY, HIDDEN, HEAD = 2003, 256, 64
SECTIONS = [8, 12, 12]  # the frequencies that follow time, height and width
SOFTCAP, SMOOTHING, Z_SCALE = 30.0, 0.1, 1e-4
WINDOW = 7


def _gate_and_up(draw):
    return {"gate": draw.activations(1376), "up": draw.activations(1376)}


def _heads(draw):
    return {"q": draw.normal(draw.batch, draw.tokens, 6, HEAD), "k": draw.normal(draw.batch, draw.tokens, 2, HEAD)}


def _rotary(draw, positions):
    """The heads are a transposed view and each angle is there twice, as in Hugging Face's models."""
    angles = maths.angles(positions, HEAD).tile(2)
    heads = {name: each.transpose(1, 2) for name, each in _heads(draw).items()}
    return heads | {"cos": angles.cos().to(BF16), "sin": angles.sin().to(BF16)}


def _rope(q, k, cos, sin):
    cos, sin = (each[:, None, :, : HEAD // 2] for each in (cos, sin))
    return maths.rotate_halves(q, cos, sin), maths.rotate_halves(k, cos, sin)


def _mrope(q, k, cos, sin):
    def by_section(table):
        return torch.cat([part[axis] for axis, part in enumerate(table[..., : HEAD // 2].split(SECTIONS, -1))], -1)

    return _rope(q, k, by_section(cos), by_section(sin))


def _llama4_inputs(draw):
    angles = maths.angles(torch.arange(draw.tokens), HEAD)
    return _heads(draw) | {"turns": torch.stack([angles.cos(), angles.sin()], -1).to(FP32)}


def _logits(draw):
    return {"logits": draw.normal(draw.rows, VOCABULARY, std=2.0), "labels": draw.labels(VOCABULARY)}


def _projection(draw, x="x", weight="weight"):
    return {x: draw.normal(draw.rows, HIDDEN), weight: draw.normal(VOCABULARY, HIDDEN, std=HIDDEN**-0.5)}


def _distribution(draw, function):
    return draw.through(lambda logits: function(logits, -1), draw.rows, VOCABULARY)


def _cross_entropy_and_distance(logits, labels, teacher):
    distance = maths.total_variation(logits.softmax(-1), teacher.softmax(-1))
    return maths.cross_entropy(logits, labels), distance * (labels != IGNORED)


NORMS = [
    LibraryOp(
        "rms_norm",
        lambda draw: {"x": draw.activations(1024), "weight": draw.gain(1024)},
        maths.rms_norm,
        lambda x, weight: LigerRMSNormFunction.apply(x, weight, EPS),
    ),
    LibraryOp(
        "rms_norm_gemma",
        lambda draw: {"x": draw.activations(1152), "weight": draw.normal(1152, std=0.2)},
        lambda x, weight: maths.rms_norm(x, 1 + weight),
        lambda x, weight: LigerRMSNormFunction.apply(x, weight, EPS, 1.0, "gemma", False),
    ),
    LibraryOp(
        "fused_add_rms_norm",
        lambda draw: {"x": draw.activations(896), "residual": draw.activations(896), "weight": draw.gain(896)},
        maths.add_rms_norm,
        lambda x, residual, weight: LigerFusedAddRMSNormFunction.apply(x, residual, weight, EPS),
    ),
    LibraryOp(
        "modulated_rms_norm",
        lambda draw: (
            {"x": draw.activations(768), "weight": draw.gain(768)}
            | {name: draw.normal(draw.batch, 768, std=0.2) for name in ("scale", "shift")}
        ),
        lambda x, weight, scale, shift: maths.rms_norm(x, weight) * (1 + scale[:, None]) + shift[:, None],
        lambda x, weight, scale, shift: LigerModulatedRMSNormFunction.apply(x, weight, scale, shift, EPS),
    ),
    LibraryOp(
        "layer_norm",
        lambda draw: {"x": draw.activations(1000), "weight": draw.gain(1000), "bias": draw.normal(1000, std=0.2)},
        maths.layer_norm,
        lambda x, weight, bias: LigerLayerNormFunction.apply(x, weight, bias, EPS),
    ),
    LibraryOp(
        "group_norm",
        lambda draw: {"x": draw.normal(draw.batch, 32, 196), "weight": draw.gain(32), "bias": draw.normal(32, std=0.2)},
        lambda x, weight, bias: F.group_norm(x, 8, weight, bias, EPS),
        lambda x, weight, bias: LigerGroupNormFunction.apply(x, weight, bias, 32, 8, EPS),
    ),
    LibraryOp(
        "poly_norm",
        lambda draw: {"x": draw.activations(640), "weight": draw.gain(3) / 3, "bias": draw.normal(std=0.2)},
        maths.poly_norm,
        lambda x, weight, bias: LigerPolyNormFunction.apply(x, weight, bias, EPS),
    ),
    LibraryOp(
        "dyt",
        lambda draw: (
            {"x": draw.activations(1280), "alpha": draw.gain(1) / 2}
            | {"weight": draw.gain(1280), "bias": draw.normal(1280, std=0.2)}
        ),
        lambda x, alpha, weight, bias: (alpha * x).tanh() * weight + bias,
        lambda x, alpha, weight, bias: LigerDyTFunction.apply(x, alpha, weight, bias),
    ),
]

ACTIVATIONS = [
    LibraryOp(
        "swiglu",
        _gate_and_up,
        maths.swiglu,
        lambda gate, up: LigerSiLUMulFunction.apply(gate, up),
        in_place=("gate", "up"),
    ),
    LibraryOp(
        "fused_gate_up_swiglu",
        lambda draw: {"x": draw.normal(draw.rows, 2048)},  # Its backward pass fails on more than two axes.
        lambda x: maths.swiglu(*x.chunk(2, -1)),
        lambda x: LigerFusedGateUpSiLUMulFunction.apply(x),
    ),
    LibraryOp(
        "geglu",
        _gate_and_up,
        lambda gate, up: F.gelu(gate, approximate="tanh") * up,
        lambda gate, up: LigerGELUMulFunction.apply(gate, up),
        in_place=("gate", "up"),
    ),
    LibraryOp(
        "relu_squared",
        lambda draw: {"x": draw.activations(1500)},
        lambda x: x.relu().square(),
        lambda x: LigerReLUSquaredFunction.apply(x),
    ),
    LibraryOp(
        "softmax",
        lambda draw: {"x": draw.activations(781)},
        lambda x: x.softmax(-1),
        lambda x: LigerSoftmaxFunction.apply(x),
    ),
    LibraryOp(
        "sparsemax",
        lambda draw: {"x": draw.activations(300)},
        maths.sparsemax,
        lambda x: LigerSparsemaxFunction.apply(x, -1),
    ),
]

EMBEDDINGS = [
    LibraryOp(
        "rope",
        lambda draw: _rotary(draw, torch.arange(draw.tokens)[None]),
        _rope,
        lambda q, k, cos, sin: LigerRopeFunction.apply(q, k, cos, sin),
        constants=("cos", "sin"),
        in_place=("q", "k"),
    ),
    LibraryOp(
        "qwen2vl_mrope",
        lambda draw: _rotary(draw, torch.stack([draw.indices(100).view(draw.batch, -1) for _ in SECTIONS])),
        _mrope,
        lambda q, k, cos, sin: LigerQwen2VLMRopeFunction.apply(q, k, cos, sin, SECTIONS),
        constants=("cos", "sin"),
        in_place=("q", "k"),
    ),
    LibraryOp(
        "llama4_rope",
        _llama4_inputs,
        lambda q, k, turns: [maths.rotate_pairs(each, *turns[:, None].unbind(-1)) for each in (q, k)],
        lambda q, k, turns: LigerLlama4RopeFunction.apply(q, k, turns),
        constants=("turns",),
        in_place=("q", "k"),
    ),
    LibraryOp(
        "embedding",
        lambda draw: {"table": draw.normal(500, 192), "indices": draw.indices(500)},
        lambda table, indices: table[indices],
        lambda table, indices: LigerEmbeddingFunction.apply(table, indices),
    ),
]

LOSSES = [
    LibraryOp(
        "cross_entropy",
        _logits,
        maths.mean_cross_entropy,
        lambda logits, labels: LigerCrossEntropyFunction.apply(logits, labels, None)[0],
        in_place=("logits",),
    ),
    LibraryOp(
        "cross_entropy_smoothed",
        _logits,
        lambda logits, labels: maths.cross_entropy(SOFTCAP * (logits / SOFTCAP).tanh(), labels, SMOOTHING, Z_SCALE),
        lambda logits, labels: LigerCrossEntropyFunction.apply(
            logits, labels, None, IGNORED, Z_SCALE, SMOOTHING, "none", SOFTCAP
        )[0],
        in_place=("logits",),
    ),
    LibraryOp(
        "fused_linear_cross_entropy",
        lambda draw: _projection(draw) | {"labels": draw.labels(VOCABULARY)},
        lambda x, weight, labels: maths.mean_cross_entropy(x @ weight.T, labels),
        lambda x, weight, labels: LigerFusedLinearCrossEntropyFunction.apply(x, weight, labels)[0],
        fp32_outputs=(0,),
    ),
    LibraryOp(
        "fused_ce_tvd",
        lambda draw: _logits(draw) | {"teacher": draw.normal(draw.rows, VOCABULARY, std=2.0)},
        _cross_entropy_and_distance,
        lambda logits, labels, teacher: LigerFusedCETVDFunction.apply(logits, teacher, labels),
        fp32_outputs=(0, 1),
        constants=("teacher",),
    ),
    LibraryOp(
        "kl_div",
        lambda draw: {"log_q": _distribution(draw, torch.log_softmax), "p": _distribution(draw, torch.softmax)},
        lambda log_q, p: maths.kl_divergence(p.log(), log_q),
        lambda log_q, p: LigerKLDivLossFunction.apply(log_q, p),
        fp32_outputs=(0,),
        constants=("p",),
    ),
    LibraryOp(
        "jsd",
        lambda draw: {name: _distribution(draw, torch.log_softmax) for name in ("student", "teacher")},
        maths.jensen_shannon,
        lambda student, teacher: LigerJSDFunction.apply(student, teacher),
        constants=("teacher",),
    ),
    LibraryOp(
        "fused_linear_jsd",
        lambda draw: _projection(draw) | _projection(draw, "teacher", "teacher_weight"),
        lambda x, weight, teacher, teacher_weight: maths.jensen_shannon(
            (x @ weight.T).log_softmax(-1), (teacher @ teacher_weight.T).log_softmax(-1)
        ),
        lambda x, weight, teacher, teacher_weight: LigerFusedLinearJSDFunction.apply(
            x, weight, teacher, teacher_weight
        ),
        fp32_outputs=(0,),
        constants=("teacher", "teacher_weight"),
    ),
    LibraryOp(
        "tvd",
        lambda draw: {name: _distribution(draw, torch.softmax) for name in "pq"},
        lambda p, q: maths.total_variation(p, q).mean(),
        lambda p, q: LigerTVDLossFunction.apply(p, q),
        fp32_outputs=(0,),
        constants=("q",),
    ),
]

ATTENTIONS = [
    LibraryOp(
        "attn_res",
        lambda draw: (
            {"blocks": draw.normal(3, draw.batch, draw.tokens, 384)}
            | {"query": draw.normal(384, std=0.05), "weight": draw.gain(384)}
        ),
        maths.attention_over_blocks,
        lambda blocks, query, weight: LigerAttnResFunction.apply(blocks, query, weight, EPS),
    ),
    LibraryOp(
        "multi_token_attention",
        lambda draw: (
            {"scores": draw.normal(draw.batch, 4, draw.tokens, draw.tokens)}
            | {"weight": draw.normal(4, 4, 3, 3, std=0.2), "bias": draw.normal(4, std=0.02)}
        ),
        maths.multi_token_attention,
        lambda scores, weight, bias: LigerMultiTokenAttentionFunction.apply(scores, weight, bias, 1, 1),
    ),
    LibraryOp(
        "neighborhood_attention",
        lambda draw: {name: draw.normal(draw.batch, 2, draw.tokens + WINDOW, HEAD) for name in "qkv"},
        lambda q, k, v: maths.attention(q, k, v, maths.distances(q.shape[2], q.device).abs() <= WINDOW // 2),
        lambda q, k, v: LigerFusedNeighborhoodAttentionFunction.apply(q, k, v, WINDOW),
    ),
]

OPS = [*NORMS, *ACTIVATIONS, *EMBEDDINGS, *LOSSES, *ATTENTIONS]
