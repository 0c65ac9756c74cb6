"""Right kernels that fixed tolerances, or careless guards, take for wrong."""
