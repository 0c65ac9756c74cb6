"""Cross-entropy in one pass over the logits. Each program owns one row."""

import torch
import triton
import triton.language as tl


@triton.jit
def _cross_entropy(
    logits_ptr: tl.tensor,
    target_ptr: tl.tensor,
    loss_ptr: tl.tensor,
    V: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    row_ptr = logits_ptr + row * row_stride
    # `total` is the sum of exp(logit - peak) so far, and is rescaled whenever the peak rises.
    peak = tl.full((), -float("inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    for start in range(0, V, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        logits = tl.load(row_ptr + columns.to(tl.int64) * column_stride, columns < V, -float("inf")).to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(logits))
        # While every logit so far is -inf, subtracting the peak would give NaN.
        shift = tl.where(new_peak == -float("inf"), 0.0, new_peak)
        total = total * tl.exp(peak - shift) + tl.sum(tl.exp(logits - shift))
        peak = new_peak

    target = tl.load(target_ptr + row)
    valid = (target >= 0) & (target < V)
    chosen = tl.load(row_ptr + target * column_stride, valid, 0.0).to(tl.float32)
    tl.store(loss_ptr + row, tl.where(valid, peak + tl.log(total) - chosen, 0.0).to(loss_ptr.dtype.element_ty))


def cross_entropy(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    if target.shape != logits.shape[:-1] or target.dtype != torch.int64:
        raise ValueError(f"target must be int64 and {list(logits.shape[:-1])}, one for each row of logits")
    V = logits.shape[-1]
    rows = logits.reshape(-1, V)  # This makes no copy, as long as one stride spans the leading axes.
    loss = logits.new_empty(target.shape)
    block = min(4096, triton.next_power_of_2(V))
    _cross_entropy[(len(rows),)](rows, target.contiguous(), loss, V, *rows.stride(), BLOCK=block)
    return loss
