"""Why a kernel is wrong: causes, their order, and the experiments behind them."""

from collections.abc import Iterable

from msgspec import Struct

from kernelscope.model.faults import Location
from kernelscope.model.views import Region

OUT_OF_TIME = "The time for experiments ran out."
OTHER = "other"
# What to look for in the code. A cause stands before those that it can bring about.
CAUSES = {
    "stride": "Look for an offset that is worked out from a shape where the tensor's stride belongs.",
    "out-of-bounds": "Look for a load or a store whose mask is missing, or is made from the wrong size.",
    "input-mutated": "Look for a store through an input's pointer, or an in-place op on an input.",
    "race": "Look for programs that write one address without an atomic, or read what another is still writing.",
    "overflow": "Look for exp with no maximum taken out, squares or sums in a narrow type, and offsets in int32.",
    "scale": "Look for a factor or a divisor that is missing, applied twice, or made from the wrong size.",
    "tail": "Look for // where cdiv belongs, and at what masked lanes hold when they reach a sum or a maximum.",
    "unwritten": "Look for a grid or a mask that leaves elements out, and for sums into torch.empty.",
    "shift": "Look for an index that is off by a constant, and for an inclusive range taken as exclusive.",
    "transpose": "Look for strides or indices that are exchanged, and for a reshape where a permute belongs.",
    "mask": "Look for < where <= belongs, or the reverse, and for a mask that is missing or has the wrong index.",
    "missing-term": "Look for an argument that is never loaded, and for a term of the formula that was left out.",
    "precision": "Look for accumulators or casts in 16 bits, tl.dot at its TF32 default, and large terms that cancel.",
    OTHER: "Hand over intermediate results with kernelscope.stage, to find the first that differs.",
}


class Finding(Struct, frozen=True):
    cause: str
    summary: str
    confirmed: bool = False  # an experiment reproduced the result, or made the error vanish
    hint: str = ""
    output: str | None = None
    region: Region | None = None  # the smallest box round the wrong elements
    where: str = ""  # that, in the output's axis names
    location: Location | None = None


class Experiment(Struct, frozen=True):
    name: str
    outcome: str


class Diagnosis(Struct, frozen=True, tag=True):
    """What the experiments on one candidate have come to."""

    findings: tuple[Finding, ...]
    experiments: tuple[Experiment, ...] = ()
    unfinished: str | None = None  # why not all were tried
    running: str | None = None  # the experiment in hand


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """What is confirmed comes first, and a root before its symptoms. Guesses keep their order."""
    order = list(CAUSES)
    return tuple(sorted(findings, key=lambda each: order.index(each.cause) if each.confirmed else len(order)))


def headline(finding: Finding, already_said: str) -> str:
    summary = finding.summary.removeprefix(already_said).strip()
    return summary if finding.cause == OTHER else f"Cause: {title(finding)}. {summary}".strip()


def title(finding: Finding) -> str:
    if finding.cause == OTHER:
        return OTHER
    return f"{finding.cause} ({'confirmed' if finding.confirmed else 'likely'})"
