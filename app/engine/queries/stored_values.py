"""One stored value as text: its digits and its bits."""

import math
import sys

import torch

from kernelscope.schema.queries import StoredValue


def stored_value(implementation: str, value: torch.Tensor) -> StoredValue:
    width = 8 * value.element_size()
    raw = int.from_bytes(bytes(value.reshape(1).view(torch.uint8).tolist()), sys.byteorder)
    bits = f"{raw:0{width}b}"
    if value.is_floating_point():
        mantissa = round(-math.log2(torch.finfo(value.dtype).eps))
        digits = math.ceil(1 + (mantissa + 1) * math.log10(2))  # These are enough to tell neighbours apart.
        text = f"{value.double().item():.{digits}g}"
        bits = f"{bits[0]} {bits[1 : width - mantissa]} {bits[width - mantissa :]}"
    else:
        text = str(value.item())
        bits = " ".join(bits[at : at + 8] for at in range(0, width, 8))
    return StoredValue(implementation, text, f"0x{raw:0{width // 4}X}", bits)
