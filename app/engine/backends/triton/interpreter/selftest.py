"""Tests the interpreter, with our hooks, against PyTorch. The hooks use private names, which any release may change."""

import torch
import triton
import triton.language as tl


@triton.jit
def _probe(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    out_ptr: tl.tensor,
    fp8_ptr: tl.tensor,
    repeats: tl.tensor,
    factor: tl.tensor,
    negate: tl.tensor,
) -> None:
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    a = tl.load(a_ptr + at)
    b = tl.load(b_ptr + at)
    total = tl.zeros((16, 16), tl.bfloat16)
    for _ in range(repeats):
        total += a
    tl.store(out_ptr + at, total)
    tl.store(out_ptr + 256 + at, tl.where(a < b, a * b, 1.5))
    tl.store(out_ptr + 512 + at, tl.dot(a, b))
    tl.store(out_ptr + 768 + at, tl.where(negate, -1.0, 1.0) * a * factor)
    tl.store(out_ptr + 1024 + at, tl.sum(a, axis=1)[:, None] + tl.max(b, axis=0)[None, :].to(tl.bfloat16))
    tl.store(out_ptr + 1280 + at, at * 3)
    tl.store(fp8_ptr + at, (a.to(tl.float32) * 100).to(tl.float8e4nv))


def failures() -> list[str]:
    """Returns what the interpreter gets wrong."""
    # Eighths, so that fp32 sums are exact in any order.
    a, b = torch.randint(-60, 60, (2, 16, 16), generator=torch.Generator().manual_seed(0)).bfloat16() / 8
    out = torch.empty(6, 16, 16, dtype=torch.bfloat16)
    fp8 = torch.empty(16, 16, dtype=torch.float8_e4m3fn)
    _probe[(1,)](a, b, out, fp8, 7, 0.1, True)
    sums = a
    while sums.shape[1] > 1:
        sums = sums[:, ::2] + sums[:, 1::2]
    wanted = {
        "bf16 addition": a + a + a + a + a + a + a,
        "bf16 comparison": torch.where(a < b, a * b, 1.5),
        "bf16 dot": (a.float() @ b.float()).bfloat16(),
        "float arguments": (-a.float() * 0.1).bfloat16(),
        "bf16 reductions": sums + b.amax(0),
        "integer to bf16": (torch.arange(256).view(16, 16) * 3).bfloat16(),
        "fp8 conversion": (a.float() * 100).clamp(-448, 448).to(fp8.dtype),
    }
    results = zip(wanted.items(), (*out, fp8), strict=True)
    return [name for (name, want), got in results if not torch.equal(got.float(), want.float())]
