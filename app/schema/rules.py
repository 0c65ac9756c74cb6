"""Rules say what passes. The engine turns each into a Limit on every element (engine/verdict)."""

import math
from typing import Literal

from msgspec import Struct

REFERENCE = "reference"
TRUTH = "truth"  # the reference in float64
INPUT = "the input"  # stands where an implementation would, for an input's values
OWN_TRUTH = "op's truth"  # where the op's rule defines another
APPROXIMATE = "approximate"  # as a precision: the candidate's formula is meant to be only near the reference's
NOISE = "noise"
PUBLISHED = "published"
RULES = {
    NOISE: "the noise rule: no more error than rounding explains",
    PUBLISHED: "the op's published rule",
    "torch": "torch.testing.assert_close, with its defaults",
    "allclose": "torch.allclose with atol and rtol of 1e-2",
    "kernelbench": "KernelBench: atol and rtol of 1e-4 in fp32, 1e-2 in 16 bits",
    "akg": "AKG, master: relative error by dtype, with as large a share of outliers",
    "akg-agents": "AKG, br_agents: a tolerance by dtype, with a few outliers of up to 10 times it",
    "flash-attention": "FlashAttention: the largest error is at most twice plain PyTorch's, plus two roundings",
    "fla": "flash-linear-attention: the RMS error is under 0.005 of the reference's RMS, or no error exceeds 1e-6",
}
RULE_TITLES = {
    NOISE: "What rounding explains",
    PUBLISHED: "The op's published rule",
    "torch": "torch.testing.assert_close",
    "allclose": "torch.allclose (1e-2)",
    "kernelbench": "KernelBench",
    "akg": "MindSpore AKG",
    "akg-agents": "MindSpore AKG Agents",
    "flash-attention": "FlashAttention",
    "fla": "flash-linear-attention",
}
# The atol and the rtol of torch.testing.assert_close. A complex dtype has those of its parts.
TORCH_DEFAULTS = {"fp64": (1e-7, 1e-7), "fp32": (1e-5, 1.3e-6), "fp16": (1e-5, 1e-3), "bf16": (1e-5, 1.6e-2)}


def in_float64(candidate: str) -> str:
    """Returns the name under which a run keeps a candidate's float64 result."""
    return f"{candidate} in float64"


def truth_for(implementation: str) -> str:
    """Returns the name of the truth with one result's choices, quantisation or random draws."""
    return f"truth for {implementation}"


class Tolerance(Struct, frozen=True, tag=True):
    """Every element lies within `atol + rtol * |value|` of the reference."""

    atol: float
    rtol: float
    relative_to: Literal["reference", "candidate"] = "reference"

    def __post_init__(self) -> None:
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if not (math.isfinite(value) and value >= 0):
                raise ValueError(f"{name} must be a finite number, 0 or more, not {value}.")

    def __str__(self) -> str:
        if self.atol == self.rtol == 0:
            return "equal to the reference"
        return f"|error| ≤ {self.atol:g} + {self.rtol:g}·|{self.relative_to}|"


class RelativeMax(Struct, frozen=True, tag=True):
    """The largest error, over the largest value of the result named `against`, is below `limit`."""

    limit: float
    against: str = REFERENCE

    def __str__(self) -> str:
        return f"rel_max(candidate, {self.against}) < {self.limit:g}"


class NoWorseThan(Struct, frozen=True, tag=True):
    """The candidate is about as close to the truth as the result named `baseline` is."""

    baseline: str
    factor: float
    slack: float = 0.0

    def __str__(self) -> str:
        return f"rel_max(candidate, truth) ≤ {self.factor:g}·rel_max({self.baseline}, truth) + {self.slack:g}"


class ByDtype(Struct, frozen=True, tag=True):
    """A tolerance for the coarser dtype of the two results, whose atol follows the scale of the reference."""

    def __str__(self) -> str:
        return "a tolerance by dtype that follows the output's scale"


SingleRule = Tolerance | RelativeMax | NoWorseThan | ByDtype


class AllOf(Struct, frozen=True, tag=True):
    rules: tuple[SingleRule, ...]

    def __str__(self) -> str:
        return " and ".join(map(str, self.rules))


Rule = SingleRule | AllOf
SingleChoice = Tolerance | str | None  # the user's tolerance, one of RULES, or the op's default


class OutputTolerances(Struct, frozen=True, tag=True, omit_defaults=True):
    """The user's tolerances for some outputs. choices.py builds and resolves them."""

    named: dict[str, Tolerance]
    others: SingleChoice = None
    missing_ok: bool = False  # whether a name that is no output is ignored

    def __str__(self) -> str:
        others = f"the rule {self.others!r}" if isinstance(self.others, str) else self.others or "the default rule"
        return ", ".join(f"{each} for {name}" for name, each in self.named.items()) + f", and {others} for the rest"


Choice = SingleChoice | OutputTolerances


class Limit(Struct, frozen=True):
    """What one element may differ by: `atol + rtol * |expected|`, or `|actual|` where `of_actual` is set.

    Under the noise rule it is `noise` times the element's expected rounding error instead.
    """

    atol: float = 0.0
    rtol: float = 0.0
    of_actual: bool = False
    noise: float = 0.0

    @classmethod
    def of(cls, tolerance: Tolerance) -> "Limit":
        return cls(tolerance.atol, tolerance.rtol, tolerance.relative_to == "candidate")


# The limit on a float64 run, whose noise is what constants in fp32 explain. A few runs only estimate that.
LOGIC_LIMIT = Limit(noise=8.0)


def parts(rule: Rule) -> tuple[SingleRule, ...]:
    return rule.rules if isinstance(rule, AllOf) else (rule,)


def results_needed(rule: Rule) -> set[str]:
    """Returns the results that must exist for the rule to judge a candidate."""
    needed = {REFERENCE}
    for part in parts(rule):
        if isinstance(part, RelativeMax):
            needed.add(part.against)
        elif isinstance(part, NoWorseThan):
            needed |= {TRUTH, part.baseline}
    return needed
