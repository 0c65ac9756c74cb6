"""Samples a token from each row of logits, with noise that follows from its seed and position alone."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from kernelscope import Draw, Op, Size
from kernelscope.references.common import Inputs, in_triton, presets, upcast

Tensor = torch.Tensor

_LOW = np.uint64(0xFFFFFFFF)


def philox(seed: int, counters: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Returns the first word of Philox-4x32, after 10 rounds."""
    k0, k1 = seed % 2**32, seed % 2**64 >> 32
    c0: Any
    c2: Any
    c0, c1, c2, c3 = counters & _LOW, counters >> 32, np.zeros_like(counters), np.zeros_like(counters)
    for _ in range(10):
        x, y = np.uint64(0xD2511F53) * c0, np.uint64(0xCD9E8D57) * c2
        c0, c1, c2, c3 = (y >> 32) ^ c1 ^ np.uint64(k0), y & _LOW, (x >> 32) ^ c3 ^ np.uint64(k1), x & _LOW
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return np.asarray(c0, np.uint64)


def row_key(seed: int, pos: int) -> int:
    return int(philox(seed, np.array([pos % 2**64], np.uint64))[0])


def uniforms(seed: int, pos: int, count: int) -> NDArray[np.float32]:
    words = philox(row_key(seed, pos), np.arange(count, dtype=np.uint64))
    return np.asarray(np.minimum(words, _LOW - words).astype(np.float32) * np.float32(4.6566127342e-10))


@lru_cache(1)  # The reference runs many times on the same seeds.
def gumbel_noise(rows: tuple[tuple[int, int], ...], count: int) -> NDArray[np.float32]:
    u = np.stack([uniforms(seed, pos, count) for seed, pos in rows]).astype(np.float64)
    return np.asarray(-np.log(-np.log(u + 1e-20) + 1e-20), np.float32)


def scores(logits: Tensor, temperature: Tensor, seed: Tensor, pos: Tensor, apply_temperature: bool) -> Tensor:
    rows = tuple(zip(seed.tolist(), pos.tolist(), strict=True))
    noise = torch.from_numpy(gumbel_noise(rows, logits.shape[1])).to(logits.device)
    scaled = upcast(logits) / temperature[:, None] if apply_temperature else upcast(logits)
    return torch.where(temperature[:, None] == 0, upcast(logits), scaled + noise)


def gumbel_sample_kernel(
    logits: Tensor, temperature: Tensor, seed: Tensor, pos: Tensor, apply_temperature: bool
) -> tuple[Tensor, Tensor]:
    scored = scores(logits, temperature, seed, pos, apply_temperature)
    return scored.argmax(1), scored


def _tie_score(chosen: Tensor, *given: Any) -> Tensor:
    """Returns the scores by which two chosen tokens may tie.

    A division or a logarithm may differ in its last bit. A greedy row has neither, so there the lowest index must win.
    """
    temperature = given[1]
    return torch.where(temperature == 0, chosen, scores(*given).gather(1, chosen[:, None])[:, 0])


def inputs(draw: Draw, R: int, V: int, apply_temperature: bool) -> Inputs:
    logits, temperature = draw.normal(R, V), draw.uniform(R, low=0.5, high=1.5, dtype=torch.float32)
    temperature[1::3] = 0
    seed, pos = draw.integers(R, low=-(2**62), high=2**62), draw.integers(R, high=1000)
    return {
        "logits": logits,
        "temperature": temperature,
        "seed": seed,
        "pos": pos,
        "apply_temperature": apply_temperature,
    }


OP = Op(
    name="gumbel_sample_kernel",
    family="Sampling",
    summary="Samples a token from each row by adding Gumbel noise; at temperature 0 it takes the best.",
    formula="sampled = argmax(logits / temperature + gumbel(seed, pos, v))",
    sizes={
        "R": Size("Rows"),
        "V": Size("Vocabulary", maximum=2**20),
        "apply_temperature": Size("Divide by the temperature", kind="bool"),
    },
    presets=presets(
        inputs,
        default={"R": 8, "V": 32003, "apply_temperature": True},
        published=(
            "Temperature 1, and 31-bit seeds",
            {"V": 32000},
            lambda given: {"temperature": torch.ones_like(given["temperature"]), "seed": given["seed"] % 2**31},
        ),
        small={"R": 4, "V": 500},
        ragged={"R": 3, "V": 2051},
        large={"R": 64, "V": 128256},
        ties=("Many equal maxima, in several tiles", {"V": 2100}, lambda given: given["logits"].round_().clamp_(max=1)),
        masked=("-inf is never chosen", {"V": 1100}, lambda given: given["logits"][:, :1050].fill_(-torch.inf)),
        undivided=("The temperature only says whether to sample", {"apply_temperature": False}),
    ),
    inputs=inputs,
    reference=gumbel_sample_kernel,
    candidates=in_triton("gumbel_sample_kernel"),
    outputs={"sampled": ("R",), "scores": ("R", "V")},
    ties={"sampled": _tie_score},
    optional_outputs=("scores",),
)
