"""One wrong element: in 2^28 on a GPU."""

from kernelscope import Op, Preset, Size, Tolerance


def planted(x):
    y = 2 * x
    y[len(y) // 3, -len(y) // 4] += 0.5
    return y


OP = Op(
    name="one_wrong",
    sizes={"side": Size("Rows, and columns")},
    presets={"large": Preset({"side": 16384}), "small": Preset({"side": 1024})},
    inputs=lambda draw, side: {"x": draw.normal(side, side)},
    reference=lambda x: 2 * x,
    candidates={"planted": planted},
    outputs={"y": {"row": "side", "column": "side"}},
    rule=Tolerance(1e-5, 1e-5),
)
