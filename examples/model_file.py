"""A softmax whose kernel is right only when the row fills its tile. Try: kernelscope examples/model_file.py"""

import torch
import triton
import triton.language as tl

batch_size = 64
dim = 100


class Model(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.softmax(x, dim=1)


@triton.jit
def softmax_kernel(x_ptr: tl.tensor, y_ptr: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> None:
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    x = tl.load(x_ptr + offsets, mask=columns < width, other=0.0).to(tl.float32)  # The fault: other must be -inf.
    weights = tl.exp(x - tl.max(x))
    tl.store(y_ptr + offsets, weights / tl.sum(weights), mask=columns < width)


class ModelNew(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        y = torch.empty_like(x)
        softmax_kernel[(len(x),)](x, y, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
        return y


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(batch_size, dim, device="cuda")]


def get_init_inputs() -> list[int]:
    return []
