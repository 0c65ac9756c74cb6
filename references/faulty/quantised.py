from kernelscope.references import fp8_block_matmul, int4_matmul, per_token_quant
from kernelscope.references.gallery import fault_of

OPS = (
    fault_of(
        fp8_block_matmul.OP,
        __name__,
        "stale_block_scale",
        "A block-scaled fp8 matmul that scales all of b's blocks along K by the first one's scale.",
    ),
    fault_of(int4_matmul.OP, __name__, "swapped_nibbles", "An int4 matmul that unpacks the high nibble first."),
    fault_of(per_token_quant.OP, __name__, "truncating_quant", "An int8 quantiser that truncates instead of rounding."),
)
