"""What the gallery's contracts share: plain references, inputs, and a short way to declare an entry."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from kernelscope import Candidate, Draw, Op, Preset, Size
from kernelscope.schema.ops import FIXED, FIXED_ALIAS

Tensor = torch.Tensor
Sizes = Mapping[str, tuple[int, int]]  # Each size has a value for a GPU, and one for the interpreter.
FAULTY, AWKWARD = "Faulty", "Right but awkward"
ROWS: Sizes = {"rows": (512, 16), "width": (1000, 1000)}
MATRICES: Sizes = {"M": (256, 32), "K": (2048, 512), "N": (256, 32)}
TOKENS: Sizes = {"T": (512, 80), "D": (48, 48)}
_MEANINGS = {
    "rows": "Rows",
    "width": "Length of a row",
    "M": "Rows of x",
    "K": "Length of each dot product",
    "N": "Columns of y",
    "T": "Tokens",
    "D": "Width of the head",
}
_AXES = {"rows": ("rows", "width"), "M": ("M", "N"), "T": ("T", "D")}
# Each right kernel is the fixed version of these faulty ones.
_FIXED_KERNELS = {
    "linear:linear": "lost_tail bf16_accumulator silent_tf32 short_reduction swapped_axes",
    "awkward.sums:atomic_splits": "racing_splits unzeroed_splits",
    "awkward.sums:blocked_scan": "exclusive_scan",
    "awkward.elementwise:erf_gelu": "tanh_gelu",
    "awkward.norms:cancelling_mean": "sample_variance one_pass_variance padded_variance",
    "awkward.norms:harmless_load": "overread_row",
    "awkward.softmax:online_softmax": "unshifted_softmax zero_padded_softmax unscaled_total",
    "awkward.softmax:flash_attention": "peeking_attention padded_scale",
    "gqa_flash_attention:gqa_flash_attention": "leaky_mask short_ln2 lost_queries",
    "fp8_block_matmul:fp8_block_matmul": "stale_block_scale",
    "int4_matmul:int4_matmul": "swapped_nibbles",
    "per_token_quant:per_token_quant": "truncating_quant",
    "topk_routing:topk_routing": "repeated_expert",
    "dropout:dropout": "repeated_mask",
    "fixed.rows:silu": "ignored_stride short_grid unmasked_store scratch_in_input truncating_cast",
    "fixed.rows:rms_norm": "epsilon_outside half_squares",
    "fixed.rows:affine": "lost_bias",
    "fixed.rows:mean": "mean_over_tile",
    "faulty.drifting_state:FIXED": "drifting_state",
}


def candidates(name: str, kernel: str) -> dict[str, Candidate]:
    found = {"triton": Candidate(kernel, ("triton",))}
    if fixed := next((fixed for fixed, faulty in _FIXED_KERNELS.items() if name in faulty.split()), None):
        found[FIXED] = found[FIXED_ALIAS] = Candidate(f"kernelscope.kernels.{fixed}", ("triton",), spare=True)
    return found


def entries(contracts: str) -> Callable[..., Op]:
    """Returns a function that declares a module's ops. Each has a kernel of its name in the mirroring module."""

    def entry(
        name: str, summary: str, reference: Callable[..., Tensor], inputs: Callable[..., Any], sizes: Sizes, **more: Any
    ) -> Op:
        more.setdefault("outputs", {"y": _AXES[next(iter(sizes))]})
        return Op(
            name=name,
            family=FAULTY if ".faulty." in contracts else AWKWARD,
            summary=summary,
            sizes={size: Size(_MEANINGS[size], maximum=256 if size == "D" else 2**15) for size in sizes},
            presets={
                "default": Preset({size: values[0] for size, values in sizes.items()}),
                "small": Preset({size: values[1] for size, values in sizes.items()}, "Quick in the interpreter"),
            },
            inputs=inputs,
            reference=reference,
            candidates=candidates(name, f"{contracts.replace('references', 'kernels')}:{name}"),
            **more,
        )

    return entry


def fault_of(op: Op, contracts: str, name: str, summary: str, **more: Any) -> Op:
    """Declares a faulty version of a catalog op, by default at its sizes. The kernel is in the mirroring module."""
    more.setdefault("presets", {"default": Preset(op.presets["default"].sizes), "small": op.presets["small"]})
    return replace(
        op,
        name=name,
        family=FAULTY,
        summary=summary,
        dtypes=Op.dtypes,
        candidates=candidates(name, f"{contracts.replace('references', 'kernels')}:{name}"),
        **more,
    )


def rows_of(mean: float = 0.0, std: float = 1.0, weight: bool = False) -> Callable[..., dict[str, Tensor]]:
    def inputs(draw: Draw, rows: int, width: int) -> dict[str, Tensor]:
        x = (draw.normal(rows, width, std=std, dtype=torch.float32) + mean).to(draw.dtype)
        return {"x": x, "weight": draw.uniform(width, low=0.5, high=1.5)} if weight else {"x": x}

    return inputs


def tokens(draw: Draw, T: int, D: int) -> dict[str, Tensor]:
    return {name: draw.normal(T, D) for name in "qkv"}


def layer_norm(x: Tensor) -> Tensor:
    return torch.nn.functional.layer_norm(x, x.shape[-1:])


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    values = x.float()
    return (values * (values.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight).to(x.dtype)


def centred(x: Tensor) -> Tensor:
    return x - x.mean(-1, keepdim=True)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def running_total(x: Tensor) -> Tensor:
    return x.float().cumsum(-1).to(x.dtype)


def tiny_exp(x: Tensor) -> Tensor:
    return (x.float() - 12).exp().to(x.dtype)


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = q.float() @ k.float().T * q.shape[-1] ** -0.5
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    weights: Tensor = scores.masked_fill(future, -torch.inf).softmax(-1)
    return (weights @ v.float()).to(q.dtype)
