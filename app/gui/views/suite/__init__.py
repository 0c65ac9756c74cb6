"""The Suite tab runs many kernels. It is in the bottom dock, and so is not in the registry."""
