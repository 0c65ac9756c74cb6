import torch
import triton
import triton.language as tl
from torch import nn

ROWS = 18
WIDTH = 96


class Model(nn.Module):
    """SwiGLU over a packed projection, times a routing weight for each row."""

    def forward(self, packed, row_weight):
        gate, up = packed.float().chunk(2, -1)
        return (nn.functional.silu(gate) * up * row_weight[:, None]).to(packed.dtype)


@triton.jit
def swiglu_forward_kernel(gate_ptr, up_ptr, weight_ptr, out_ptr, stride_in, stride_out, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    mask = cols < width
    gate = tl.load(gate_ptr + row * stride_in + cols, mask=mask, other=0.0).to(tl.float32)
    up = tl.load(up_ptr + row * stride_in + cols, mask=mask, other=0.0).to(tl.float32)
    out = gate * tl.sigmoid(gate) * up * tl.load(weight_ptr + row)
    tl.store(out_ptr + row * stride_out + cols, out.to(out_ptr.dtype.element_ty), mask=mask)


@triton.jit
def swiglu_backward_kernel(
    dout_ptr,
    gate_ptr,
    up_ptr,
    weight_ptr,
    dgate_ptr,
    dup_ptr,
    dweight_ptr,
    stride_dout,
    stride_in,
    width,
    BLOCK: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    dout_ptr += row * stride_dout
    gate_ptr += row * stride_in
    up_ptr += row * stride_in
    cols = tl.arange(0, BLOCK)
    mask = cols < width
    dout = tl.load(dout_ptr + cols, mask=mask, other=0.0).to(tl.float32)
    gate = tl.load(gate_ptr + cols, mask=mask, other=0.0).to(tl.float32)
    up = tl.load(up_ptr + cols, mask=mask, other=0.0).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    silu = gate * sigmoid
    tl.store(dweight_ptr + row, tl.sum(dout * silu * up, 0))
    dout *= tl.load(weight_ptr + row)
    dgate = dout * up * (sigmoid + silu * (1.0 - sigmoid))
    dup = dout * silu
    tl.store(dgate_ptr + cols, dgate.to(dgate_ptr.dtype.element_ty), mask=mask)
    tl.store(dup_ptr + cols, dup.to(dup_ptr.dtype.element_ty), mask=mask)


class WeightedSwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, packed, row_weight):
        gate, up = packed.chunk(2, -1)
        rows, width = gate.shape
        out = packed.new_empty(rows, width)
        swiglu_forward_kernel[(rows,)](
            gate, up, row_weight, out, packed.stride(0), out.stride(0), width, BLOCK=triton.next_power_of_2(width)
        )
        ctx.save_for_backward(packed, row_weight)
        return out

    @staticmethod
    def backward(ctx, dout):
        packed, row_weight = ctx.saved_tensors
        dout = dout.contiguous()
        rows, width = dout.shape
        dpacked, dweight = torch.empty_like(packed), torch.empty_like(row_weight)
        gate, up = packed.chunk(2, -1)
        dgate, dup = dpacked.chunk(2, -1)
        swiglu_backward_kernel[(rows,)](
            dout,
            gate,
            up,
            row_weight,
            dgate,
            dup,
            dweight,
            dout.stride(0),
            packed.stride(0),
            width,
            BLOCK=triton.next_power_of_2(width),
        )
        return dpacked, dweight


class ModelNew(nn.Module):
    def forward(self, packed, row_weight):
        return WeightedSwiGLU.apply(packed.contiguous(), row_weight.contiguous())


def get_inputs():
    return [torch.randn(ROWS, 2 * WIDTH).bfloat16(), torch.rand(ROWS)]


def get_init_inputs():
    return []
