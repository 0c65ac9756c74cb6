"""The short dtype names used in cases and reports."""

TORCH_NAMES = {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp8e4m3": "float8_e4m3fn",
    "fp8e5m2": "float8_e5m2",
}
_SHORT_NAMES = {long: short for short, long in TORCH_NAMES.items()}


def short_name(dtype: object) -> str:
    """Returns "bf16" for both `torch.bfloat16` and "bfloat16". Integers and bools keep torch's names."""
    name = str(dtype).lower().removeprefix("torch.")
    return _SHORT_NAMES.get(name, name)
