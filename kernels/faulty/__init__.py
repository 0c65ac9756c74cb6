"""The gallery: real kernels with a fault left in on purpose."""
