"""Outputs of every kind and rank, and a buffer changed in place."""

import torch

from kernelscope import Op, Tolerance


def reference(x, cache):
    cache[1] = x[0, 0]
    return {
        "scalar": x.double().sum(),
        "ids": x.argmax(-1) + 2**60,
        "mask": x[0, 0] > 0,
        "fp8": x.to(torch.float8_e4m3fn),
        "empty": x[:0, 0],
    }


def off_by_one(x, cache):
    outputs = reference(x, cache)
    outputs["ids"][1, 2] += 1
    return outputs


def stray_write(x, cache):
    cache[2, 3] = 0
    return reference(x, cache)


OP = Op(
    name="many_outputs",
    inputs=lambda draw: {"x": draw.normal(2, 3, 5), "cache": draw.uniform(4, 5, low=1, high=2)},
    reference=reference,
    candidates={"right": reference, "off_by_one": off_by_one, "stray_write": stray_write},
    outputs={
        "scalar": (),
        "ids": ("batch", "head"),
        "mask": ("channel",),
        "fp8": ("batch", "head", "channel"),
        "empty": ("batch", "channel"),
        "cache": ("slot", "channel"),
    },
    rule=Tolerance(1e-2, 1e-2),
)
