from kernelscope.references.gallery import ROWS, centred, entries, rows_of, running_total

entry = entries(__name__)
OPS = (
    entry("exclusive_scan", "A running sum that is one position behind.", running_total, rows_of(), ROWS),
    entry(
        "overread_row",
        "Centres rows, masking by multiplying with 0 what it read past the end.",
        centred,
        rows_of(),
        ROWS,
    ),
    entry(
        "mean_over_tile",
        "A mean that divides by the tile's width.",
        lambda x: x.mean(-1),
        rows_of(0.1),
        ROWS,
        outputs={"y": ("rows",)},
    ),
)
