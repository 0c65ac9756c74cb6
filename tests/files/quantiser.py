"""A quantiser with two faults: some of its integers are one step off, and its scales are doubled."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        scales = x.abs().amax(1, keepdim=True) / 100
        return (x / scales).round().to(torch.int8), scales


class ModelNew(Model):
    def forward(self, x):
        integers, scales = super().forward(x)
        integers[0] += 1
        return integers, 2 * scales


def get_inputs():
    return [torch.randn(16, 32)]
