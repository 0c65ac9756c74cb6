from kernelscope.references import dropout
from kernelscope.references.gallery import fault_of

OP = fault_of(dropout.OP, __name__, "repeated_mask", "Dropout that draws the same mask in every block of 1,024.")
