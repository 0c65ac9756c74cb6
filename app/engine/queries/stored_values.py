"""One stored value as text: its digits, its bits, and the codes that may be packed into it."""

import math
import sys
from collections.abc import Iterator

import torch

from kernelscope.schema.queries import StoredValue
from kernelscope.schema.report import OutputInfo

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
# PyTorch's finfo gives the second of these the eps of a format with three bits.
_MANTISSA_BITS = {torch.float8_e8m0fnu: 0, torch.float8_e5m2fnuz: 2}
_PACKED_FROM = 2**24  # A smaller 32-bit integer is taken for a number, unless a format is declared.


def stored_value(implementation: str, value: torch.Tensor, output: OutputInfo, precision: str | None) -> StoredValue:
    width = 8 * value.element_size()
    raw = int.from_bytes(bytes(value.reshape(1).view(torch.uint8).tolist()), sys.byteorder)
    bits, decoded = f"{raw:0{width}b}", tuple[str, ...]()
    if value.dtype == torch.float8_e8m0fnu:
        text, decoded = f"{value.double().item():.9g}", (f"e8m0: {_power(raw)}",)
    elif value.is_floating_point():
        mantissa = _MANTISSA_BITS.get(value.dtype, round(-math.log2(torch.finfo(value.dtype).eps)))
        digits = math.ceil(1 + (mantissa + 1) * math.log10(2))  # These are enough to tell neighbours apart.
        text = f"{value.double().item():.{digits}g}"
        bits = f"{bits[0]} {bits[1 : width - mantissa]} {bits[width - mantissa :]}"
    else:
        text = str(value.item())
        bits = " ".join(bits[at : at + 8] for at in range(0, width, 8))
        is_word = width == 32 and (precision in ("int4", "int8") or abs(int(text)) > _PACKED_FROM)
        if is_word or (width == 8 and value.dtype != torch.bool):
            decoded = tuple(_readings(raw, width, "fp4" if "float4" in output.dtype else precision, value.dtype))
    return StoredValue(implementation, text, f"0x{raw:0{width // 4}X}", bits, decoded)


def _readings(raw: int, width: int, name: str | None, dtype: torch.dtype) -> Iterator[str]:
    """Yields the codes, lowest first, in the named format or else in each that is usual for the dtype."""
    nibbles = [raw >> at & 15 for at in range(0, width, 4)]
    is_known = name in ("fp4", "mxfp4", "nvfp4", "int4", "int8", "fp8")
    is_bytes = dtype == torch.uint8
    if name == "int4" or not is_known:
        yield f"int4: {_listed(nibbles)}; signed {_listed([(each ^ 8) - 8 for each in nibbles])}"
    if width > 8 and (name == "int8" or not is_known):
        yield f"int8: {_listed([(raw >> at & 255 ^ 128) - 128 for at in range(0, width, 8)])}"
    if name in ("fp4", "mxfp4", "nvfp4") or (is_bytes and not is_known):
        yield "fp4: " + ", ".join(f"{'-' if each & 8 else ''}{_E2M1[each & 7]:g}" for each in nibbles)
    if is_bytes and (name == "mxfp4" or not is_known):
        yield f"e8m0: {_power(raw)}"
    if is_bytes and name in ("nvfp4", "fp8"):
        yield f"e4m3: {torch.tensor(raw, dtype=torch.uint8).view(torch.float8_e4m3fn).double().item():g}"


def _listed(codes: list[int]) -> str:
    return ", ".join(map(str, codes))


def _power(raw: int) -> str:
    return "NaN" if raw == 255 else f"2^{raw - 127}"
