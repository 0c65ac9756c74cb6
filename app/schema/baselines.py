"""The names of baselines that a rule looks for among an op's candidates."""

NOT_UPCAST = "not_upcast"  # the reference without its casts to fp32, for the flash-attention rule
