from kernelscope.references import linear
from kernelscope.references.gallery import MATRICES, ROWS, entries, rows_of, running_total

entry = entries(__name__)
OPS = (
    entry(
        "running_sum",
        "Sums each column strictly in order, where PyTorch sums pairwise.",
        lambda x: x.sum(0),
        rows_of(),
        {"rows": (32768, 1000), "width": (256, 64)},
        outputs={"y": ("width",)},
    ),
    entry(
        "atomic_splits",
        "A split-K matmul whose atomics add in another order on each run.",
        linear.linear,
        linear.inputs,
        MATRICES,
    ),
    entry(
        "scratch_buffer",
        "A mean of everything, through a workspace that is partly unwritten.",
        lambda x: x.mean(),
        rows_of(1),
        ROWS,
        outputs={"y": ()},
    ),
    entry(
        "blocked_scan",
        "A running sum in blocks, which keeps passing through zero.",
        running_total,
        rows_of(),
        {"rows": (64, 8), "width": (16000, 2000)},
    ),
)
