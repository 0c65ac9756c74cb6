"""PyTorch's global switches. They are set anew before each side, so that nothing one leaves behind reaches the next."""

import random

import numpy as np
import torch

_MATMUL = torch.backends.cuda.matmul


def reset(seed: int) -> None:
    torch.set_default_dtype(torch.float32)
    torch.set_default_device(None)
    torch.set_grad_enabled(False)
    torch.set_flush_denormal(False)
    for device in ("cpu", "cuda"):
        torch.set_autocast_enabled(device, False)
    if torch.are_deterministic_algorithms_enabled():  # setting it imports the whole compiler
        torch.use_deterministic_algorithms(False)
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = False
    # Otherwise cuBLAS may add up a split sum in 16 bits, and the reference is the less exact side.
    _MATMUL.allow_fp16_reduced_precision_reduction = False
    _MATMUL.allow_bf16_reduced_precision_reduction = False
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def record() -> dict[str, str]:
    return {
        "default_dtype": str(torch.get_default_dtype()),
        "grad": str(torch.is_grad_enabled()),
        "float32_matmul_precision": torch.get_float32_matmul_precision(),
        "bf16_reduced_precision_reduction": str(_MATMUL.allow_bf16_reduced_precision_reduction),
    }
