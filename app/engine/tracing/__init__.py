"""Records a call in float64, from its host code down to the lanes of its kernels, and runs parts of it again."""
