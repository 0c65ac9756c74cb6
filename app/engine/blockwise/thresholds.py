"""When a case is taken in blocks, and how large they are."""

# A case whose float64 runs would take more bytes than this is taken in blocks, however much memory is free.
MOST_BYTES_AT_ONCE = 2**33
# The runs of one block may take this share of the case's inputs and outputs, or else so many bytes.
BLOCK_SHARE, LEAST_BLOCK_BYTES = 0.5, 2**29
# They may also take so many bytes for each element of the weights and of the inputs that are not split.
BYTES_PER_SHARED = 16
# On a GPU they may also take enough to make so few blocks, up to the bytes whose work outlasts a block's fixed cost.
FEW_BLOCKS, BUSY_GPU_BYTES = 16, 2**32
# They take at most this share of the free memory, since what they take is only an estimate.
FREE_SHARE = 0.5
# A smaller product may sum in another order, and so turn a choice in this share of a block's elements.
TURNED_SHARE = 0.01
# Where nothing is chosen, no element may differ by so many tolerances of its dtype, or by this share of its size.
FAR_TOLERANCES, FAR_SHARE = 16, 1 / 8
# Each split that is tried costs up to four calls of the reference on two rows.
MOST_SPLITS = 8
