from kernelscope.references.gallery import ROWS, Tensor, centred, entries, layer_norm, rms_norm, rows_of

entry = entries(__name__)


def stepwise_layer_norm(x: Tensor) -> Tensor:
    return centred(x) * (centred(x).square().mean(-1, keepdim=True) + 1e-5).rsqrt()


OPS = (
    entry(
        "cancelling_mean",
        "A layer norm of inputs near 1000, where nearly all of each value cancels.",
        layer_norm,
        rows_of(1000, 4),
        ROWS,
    ),
    entry(
        "more_exact",
        "A layer norm in fp32, against a reference that rounds at every step.",
        stepwise_layer_norm,
        rows_of(20),
        ROWS,
    ),
    entry(
        "narrow_steps",
        "An RMS norm that rounds at every step, against a reference that rounds once.",
        rms_norm,
        rows_of(weight=True),
        ROWS,
    ),
    entry(
        "harmless_load",
        "Centres rows, reading past the end and then discarding what it read.",
        centred,
        rows_of(),
        ROWS,
    ),
)
