"""Each rule, as limits on the elements of one output."""
