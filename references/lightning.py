"""What the four lightning attention ops share: their sizes, and each head's rate of decay."""

import torch

from kernelscope import Draw, Size
from kernelscope.references.common import Inputs

ALIASES = {"block_size": "C"}
SIZES = {
    "B": Size("Batch"),
    "H": Size("Heads"),
    "N": Size("Positions"),
    "D": Size("Width of a key", maximum=256),
    "E": Size("Width of a value", maximum=256),
    "C": Size("Positions to a block"),
    "decay": Size("Each head's rate is |normal| times this", minimum=0, maximum=1000, kind="float"),
}
# At the published decay of 1 the state decays to nothing within a block, which hides errors in the carried state.
DEFAULT = {"B": 2, "H": 8, "N": 250, "D": 64, "E": 64, "C": 64, "decay": 0.02}
PUBLISHED = "Aligned sizes, and fast decay", {"N": 256, "decay": 1.0}
SMALL = {"B": 1, "H": 2, "N": 70, "D": 16, "E": 32, "C": 32}
RAGGED = {"B": 2, "H": 3, "N": 53, "D": 20, "E": 13, "C": 40}
LARGE = {"B": 2, "H": 16, "N": 4096, "D": 128, "E": 128, "C": 256}


def rates(draw: Draw, H: int, decay: float) -> Inputs:
    return {"s": draw.normal(H, dtype=torch.float32).abs() * decay}
