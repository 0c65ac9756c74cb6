"""A right RMS norm in CUDA C++, compiled by NVRTC, into which tests plant faults."""

from functools import cache

import numpy as np
import torch
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, Stream, launch
from torch import nn

ROWS, WIDTH = 200, 1100
SOURCE = r"""
extern "C" __global__ void normalise(const float* x, const float* gain, float* y, int width) {
    __shared__ float partial[1024];
    const float* row = x + (size_t)blockIdx.x * width;
    float sum = 0;
    for (int i = threadIdx.x; i < width; i += blockDim.x)
        sum += row[i] * row[i];  // the squares
    partial[threadIdx.x] = sum;  // the first store
    __syncthreads();  // all have stored
    for (int step = 512; step > 0; step /= 2) {
        if (threadIdx.x < step)
            partial[threadIdx.x] += partial[threadIdx.x + step];  // the tree
        __syncthreads();  // one level is done
    }
    float scale = rsqrtf(partial[0] / width);
    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        float value = row[j] * scale * gain[j];  // the product
        y[(size_t)blockIdx.x * width + j] = value;  // the result
    }
}
"""


@cache
def kernel():
    (device := Device(torch.cuda.current_device())).set_current()
    return Program(SOURCE, "c++", ProgramOptions(arch=f"sm_{device.arch}")).compile("cubin").get_kernel("normalise")


class Model(nn.Module):
    def forward(self, x, gain):
        return x * x.square().mean(1, keepdim=True).rsqrt() * gain


class ModelNew(nn.Module):
    def forward(self, x, gain):
        y, built = torch.empty_like(x), kernel()
        stream, config = (
            Stream.from_handle(torch.cuda.current_stream().cuda_stream),
            LaunchConfig(grid=len(x), block=1024),
        )
        launch(stream, config, built, x.data_ptr(), gain.data_ptr(), y.data_ptr(), np.int32(x.shape[1]))
        return y


def get_inputs():
    return [torch.randn(ROWS, WIDTH), torch.randn(WIDTH)]
