from torch.nn.functional import gelu, silu

from kernelscope import Draw
from kernelscope.references.gallery import ROWS, Tensor, entries, rows_of

entry = entries(__name__)


def transposed(draw: Draw, rows: int, width: int) -> dict[str, Tensor]:
    return {"x": draw.normal(width, rows).T}


_RAGGED = {**ROWS, "rows": (500, 16)}
OPS = (
    entry("tanh_gelu", "The tanh approximation, where the reference has the exact GELU.", gelu, rows_of(), ROWS),
    entry("ignored_stride", "A SiLU that takes a transposed input for contiguous.", silu, transposed, ROWS),
    entry(
        "short_grid",
        "A SiLU whose grid is rounded down, so the last elements are never written.",
        silu,
        rows_of(),
        _RAGGED,
    ),
    entry(
        "unmasked_store", "A SiLU whose store has no mask, and writes past the output's end.", silu, rows_of(), _RAGGED
    ),
    entry("scratch_in_input", "A SiLU that keeps its gate in the caller's input.", silu, rows_of(), ROWS),
    entry("truncating_cast", "A SiLU that cuts its result to bf16 by dropping bits.", silu, rows_of(), ROWS),
)
