"""Plain PyTorch references for norms, activations, rotary embeddings, losses and softmax attention."""

import torch
import torch.nn.functional as F
from library_op import IGNORED

EPS = 1e-5


def rms_norm(x, weight=1.0):
    return x * (x.square().mean(-1, keepdim=True) + EPS).rsqrt() * weight


def layer_norm(x, weight=1.0, bias=0.0):
    return rms_norm(x - x.mean(-1, keepdim=True), weight) + bias


def add_rms_norm(x, residual, weight):
    total = x + residual
    return rms_norm(total, weight), total


def poly_norm(x, weight, bias):
    return weight[0] * rms_norm(x**3) + weight[1] * rms_norm(x**2) + weight[2] * rms_norm(x) + bias


def attention_over_blocks(blocks, query, weight):
    scores = (rms_norm(blocks, weight) * query).sum(-1, keepdim=True)
    return (scores.softmax(0) * blocks).sum(0)


def swiglu(gate, up):
    return F.silu(gate) * up


def sparsemax(x):
    """Projects each row onto the simplex. The threshold is the largest that any number of leading values gives."""
    ordered = x.sort(-1, descending=True).values
    counts = torch.arange(1, x.shape[-1] + 1, device=x.device)
    return (x - ((ordered.cumsum(-1) - 1) / counts).max(-1, keepdim=True).values).relu()


def angles(positions, width):
    return positions[..., None].double() * 10000.0 ** (-torch.arange(0, width, 2).double() / width)


def rotate_halves(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def rotate_pairs(x, cos, sin):
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def cross_entropy(logits, labels, smoothing=0.0, z_scale=0.0):
    """Returns each row's loss, with a penalty on the square of its log-sum-exp."""
    losses = F.cross_entropy(logits, labels, ignore_index=IGNORED, reduction="none", label_smoothing=smoothing)
    return losses + z_scale * logits.logsumexp(-1).square() * (labels != IGNORED)


def mean_cross_entropy(logits, labels):
    return F.cross_entropy(logits, labels, ignore_index=IGNORED)


def kl_divergence(log_p, log_q):
    return (log_p.exp() * (log_p - log_q)).sum() / len(log_p)


def jensen_shannon(student, teacher):
    log_mean = ((student.exp() + teacher.exp()) / 2).log()
    return (kl_divergence(student, log_mean) + kl_divergence(teacher, log_mean)) / 2


def total_variation(p, q):
    return (p - q).abs().sum(-1) / 2


def distances(length, device):
    """Returns how far each key lies before each query."""
    positions = torch.arange(length, device=device)
    return positions[:, None] - positions


def attention(q, k, v, allowed):
    """Takes the axes batch, head, token and feature."""
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return scores.masked_fill(~allowed, -torch.inf).softmax(-1) @ v


def causal_attention(q, k, v):
    """Takes the axes batch, token, head and feature."""
    allowed = distances(q.shape[1], q.device) >= 0
    return attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), allowed).transpose(1, 2)


def multi_token_attention(scores, weight, bias):
    """Convolves causal probabilities over this and earlier queries, and over the keys on both sides."""
    future = distances(scores.shape[-1], scores.device) < 0
    probabilities = scores.masked_fill(future, -torch.inf).softmax(-1)
    queries, keys = weight.shape[-2:]
    padded = F.pad(probabilities, (keys // 2, keys // 2, queries - 1, 0))
    return F.conv2d(padded, weight, bias).masked_fill(future, 0.0)


def delayed(x, steps):
    return F.pad(x, (0, 0, steps, 0))[:, : x.shape[1]]


def causal_convolution(x, weight, bias):
    taps = weight.shape[1]
    return F.silu(bias + sum(weight[:, tap] * delayed(x, taps - 1 - tap) for tap in range(taps)))
