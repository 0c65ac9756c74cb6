"""A C++ extension as the candidate. It needs a compiler and ninja. Run it with python."""

import torch
from torch.utils.cpp_extension import load_inline

import kernelscope

SOURCE = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>

at::Tensor running_sum(const at::Tensor& x) {
    at::Tensor y = x.contiguous().clone();
    float* values = y.data_ptr<float>();
    for (int64_t i = 1; i < y.numel(); i++) values[i] += values[i - 1];
    return y;
}

TORCH_LIBRARY(example, m) { m.def("running_sum", running_sum); }
"""

if __name__ == "__main__":
    load_inline("running_sum", SOURCE, is_python_module=False, no_implicit_headers=True)
    print(kernelscope.check(lambda x: x.cumsum(0), torch.ops.example.running_sum, torch.randn(1000)))
