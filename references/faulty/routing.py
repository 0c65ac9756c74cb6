from kernelscope import Draw
from kernelscope.references import topk_routing
from kernelscope.references.common import Inputs
from kernelscope.references.gallery import fault_of


def inputs(draw: Draw, T: int, E: int, k: int, renormalise: bool) -> Inputs:
    drawn = topk_routing.inputs(draw, T, E, k, renormalise)
    topk_routing.make_ties(drawn)
    return drawn


OP = fault_of(
    topk_routing.OP,
    __name__,
    "repeated_expert",
    "Top-k routing that looks an expert up by its score, and so chooses one twice on a tie.",
    inputs=inputs,
)
