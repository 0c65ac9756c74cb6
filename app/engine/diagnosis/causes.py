"""The table of causes. Each record says what to look for in the code, and when and how the cause is tested."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kernelscope.engine.diagnosis import (
    ablations,
    alignment,
    conventions,
    dependence,
    fault_injection,
    geometry,
    precision_emulation,
)
from kernelscope.engine.diagnosis.context import ExperimentContext
from kernelscope.engine.diagnosis.evidence import REPEATED_INDEX
from kernelscope.engine.diagnosis.investigation import Investigation
from kernelscope.engine.distributions.judging import DISTRIBUTION
from kernelscope.engine.execution.better_inputs import WEAK_INPUTS
from kernelscope.engine.execution.contract import STATE
from kernelscope.engine.low_bits.splitting import CONVENTION
from kernelscope.schema.findings import OTHER


class Test(NamedTuple):
    """One experiment for a cause. It may confirm a related cause in its place."""

    order: int  # Tests run in this order: causes that hide other patterns first, and then the rest, cheapest first.
    title: str  # A test whose title has been tried is skipped.
    experiment: Callable[[ExperimentContext], Any]
    applies: Callable[[Investigation], object] = lambda known: known.may_be_logic
    conclude: Callable[[Investigation, str, Any], str] = Investigation.confirm


class Cause(NamedTuple):
    hint: str
    tests: tuple[Test, ...] = ()


_ALIGNED = Test(0, "Aligned sizes", alignment.aligned_sizes, conclude=Investigation.confirm_or_refute)

# The causes are ranked in this order, so that each stands before those that it can bring about.
CAUSES = {
    "stride": Cause(
        "Look for an offset that is worked out from a shape where the tensor's stride belongs.",
        (
            Test(
                10,
                "Contiguous inputs",
                ablations.contiguous_inputs,
                # A trial makes no later calls, so it would pass whatever those have shown.
                lambda known: not known.observes(STATE, WEAK_INPUTS) and ablations.strided_inputs(known.context),
                Investigation.confirm_or_refute,
            ),
            Test(120, "The reference with a wrong offset or stride", fault_injection.wrong_offsets),
        ),
    ),
    "out-of-bounds": Cause("Look for a load or a store whose mask is missing, or is made from the wrong size."),
    "input-mutated": Cause("Look for a store through an input's pointer, or an in-place op on an input."),
    "race": Cause("Look for programs that write one address without an atomic, or read what another is still writing."),
    STATE: Cause("Look for a cached result, a workspace that is not cleared, and the update of running statistics."),
    WEAK_INPUTS: Cause("Run the case with the option that is named, to see the wrong values and their cause."),
    DISTRIBUTION: Cause("Look at the seed and the offset that each element gives the generator, and at the threshold."),
    REPEATED_INDEX: Cause("Look at how a chosen element is taken out before the next choice, where scores are equal."),
    CONVENTION: Cause(
        "Look at how codes are packed and unpacked, and at the index and the layout of their scales.",
        (
            Test(
                75,
                "Other conventions for codes and scales",
                conventions.other_conventions,
                lambda known: known.may_be_logic and conventions.has_codes(known.context),
            ),
        ),
    ),
    "overflow": Cause(
        "Look for exp with no maximum taken out, squares or sums in low precision, and offsets in int32.",
        (
            Test(
                20,
                "Fewer than 2^31 elements",
                ablations.below_int32,
                lambda known: (
                    not known.proven and known.context.sample and geometry.int32_boundary(known.context.sample)
                ),
            ),
            Test(
                40,
                "Smaller inputs",
                ablations.smaller_inputs,
                lambda known: known.is_open and known.context.mismatches.may_overflow,
                Investigation.confirm_or_refute,
            ),
        ),
    ),
    "scale": Cause(
        "Look for a factor or a divisor that is missing, applied twice, or made from the wrong size.",
        (
            # Where the output is already a multiple of the right one, a norm would take this for another epsilon.
            Test(
                100,
                "The reference with an input scaled",
                fault_injection.scaled_inputs,
                lambda known: known.may_be_logic and not known.suspects("scale"),
            ),
        ),
    ),
    "tail": Cause(
        "Look for // where cdiv belongs, and at what masked lanes hold when they reach a sum or a maximum.",
        (
            _ALIGNED._replace(
                order=30,
                applies=lambda known: (
                    not (known.proven or known.observes("race")) and known.observes("unwritten", "out-of-bounds")
                ),
                conclude=Investigation.confirm_with_out_of_bounds,
            ),
            _ALIGNED._replace(order=70, applies=lambda known: known.may_be_logic and known.suspects("tail")),
            _ALIGNED._replace(order=110),
            # A wrong factor, or a lost input, may itself come from a partial tile.
            _ALIGNED._replace(
                order=160,
                applies=lambda known: known.is_explained and (known.suspects("scale") or known.has_unconfirmed_tail),
                conclude=Investigation.confirm_keeping_scale,
            ),
        ),
    ),
    "unwritten": Cause("Look for a grid or a mask that leaves elements out, and for sums into torch.empty."),
    "shift": Cause(
        "Look for an index that is off by a constant, and for an inclusive range taken as exclusive.",
        (
            # This follows the test of masks, since the integers may be their lengths.
            Test(
                140,
                "The reference with other integers",
                fault_injection.changed_integers,
                lambda known: known.may_be_logic and fault_injection.integers(known.context),
            ),
        ),
    ),
    "transpose": Cause("Look for strides or indices that are exchanged, and for a reshape where a permute belongs."),
    "mask": Cause(
        "Look for < where <= belongs, or the reverse, and for a mask that is missing or has the wrong index.",
        (Test(130, "What one element depends on", dependence.wrong_dependence),),
    ),
    "missing-term": Cause(
        "Look for an argument that is never loaded, and for a term of the formula that was left out.",
        (
            Test(80, "The reference with an input left out or misread", fault_injection.changed_inputs),
            Test(150, "One input disturbed at a time", dependence.ignored_inputs),
        ),
    ),
    "precision": Cause(
        "Look for accumulators or casts in 16 bits, tl.dot at its TF32 default, and large terms that cancel.",
        (
            Test(
                50,
                "TF32 off",
                ablations.without_tf32,
                lambda known: known.may_be_rounding and known.context.implementation.tf32,
            ),
            Test(
                60,
                "In fp32",
                ExperimentContext.trial_in_fp32,
                lambda known: known.is_open and known.can_run_in_fp32,
                Investigation.follow_in_fp32,
            ),
            Test(
                90,
                "The reference under TF32, or with a part in 16 bits",
                precision_emulation.low_precision_reference,
                lambda known: known.may_be_rounding,
            ),
            Test(
                170,
                "Nearby inputs",
                dependence.error_changes_for_nearby_inputs,
                lambda known: known.may_be_rounding and known.is_small,
                Investigation.weigh_nearby_inputs,
            ),
        ),
    ),
    OTHER: Cause("Hand over intermediate results with kernelscope.stage, to find the first that differs."),
}
