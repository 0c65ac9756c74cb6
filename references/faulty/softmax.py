from kernelscope.references.gallery import ROWS, TOKENS, causal_attention, entries, rows_of, softmax, tokens

entry = entries(__name__)
OPS = (
    entry(
        "unshifted_softmax",
        "A softmax that does not subtract the maximum, so exp overflows.",
        softmax,
        rows_of(std=40),
        ROWS,
    ),
    entry("zero_padded_softmax", "A softmax that reads 0, and not -inf, past the row's end.", softmax, rows_of(), ROWS),
    entry(
        "unscaled_total",
        "An online softmax that does not rescale its total when the maximum grows.",
        softmax,
        rows_of(),
        ROWS,
    ),
    entry(
        "peeking_attention",
        "Causal attention in which each query also sees the next key.",
        causal_attention,
        tokens,
        TOKENS,
    ),
    entry("padded_scale", "Attention that scales by the padded width of the head.", causal_attention, tokens, TOKENS),
)
