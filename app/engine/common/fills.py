"""The bytes with which the guards fill memory. There are two of each, since any one is also a valid integer."""

FRESH = 0xFF, 0x3A  # 0xFF is NaN in every float, and the other fills are finite
# The bands differ, or copying one onto another would go unseen.
AROUND_FRESH = 0xFE, 0x3B
AROUND_INPUT = 0xFF, 0x3C
