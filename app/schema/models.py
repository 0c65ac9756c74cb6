"""What the check of a whole model has found: each module's own verdict, and its errors step by step."""

from typing import Literal, NamedTuple

from msgspec import Struct

from kernelscope.schema.arrays import Array
from kernelscope.schema.errors import usage_error

OPTIMIZER = "optimizer"  # An optimizer's step is judged as a module's call is.
ModuleVerdict = Literal["pass", "unsure", "fail"]
LogicState = Literal["same", "differs", "unknown"]
Measure = Literal["local", "float64", "carried"]
MEASURES: dict[Measure, str] = {
    "local": "local error: made here, on the reference's inputs",
    "float64": "local error in float64: logic, with no rounding",
    "carried": "carried error: each model on its own inputs",
}


class CallId(NamedTuple):
    module: str  # as in named_modules(), where the model itself is ""
    step: int = 0
    occurrence: int = 0  # among the module's calls in that step

    def __str__(self) -> str:
        return f"{self.module}@{self.step}" + (f".{self.occurrence}" if self.occurrence else "")

    @classmethod
    def parse(cls, text: str) -> "CallId":
        module, _, when = text.rpartition("@") if "@" in text else (text, "", "0")
        step, _, occurrence = when.partition(".")
        if not (step.isdecimal() and (occurrence or "0").isdecimal()):
            raise usage_error(f"{text!r} names no call. Write MODULE@STEP, as in layers.0.norm@3.")
        return cls(module, int(step), int(occurrence or 0))


class ModuleInfo(Struct, frozen=True):
    """A module of the reference that has a counterpart in the candidate."""

    name: str
    counterpart: str
    classes: tuple[str, str]  # the reference's and the candidate's
    verdict: ModuleVerdict
    changed: bool  # Its own code, or what it holds, is not the reference's.
    logic: LogicState = "unknown"
    kernels: tuple[str, ...] = ()
    first_wrong: CallId | None = None
    summary: str = ""  # of its first call that is not a pass


class TokenDifference(Struct, frozen=True):
    """The first place at which the two models' largest logits are those of different tokens."""

    step: int
    position: int | None  # of the token that is predicted, in its sequence
    reference: int
    candidate: int
    margin: float  # between the reference's logits for the two
    near_tie: bool


class Logits(Struct, frozen=True):
    """These cover the steps for which both models have had the same tokens."""

    kl: tuple[float, ...]  # by step: the mean over its rows of KL(reference ‖ candidate), in nats
    agreement: tuple[float, ...]  # by step: the share of its rows with the same largest logit
    mean_kl: float
    top1_agreement: float
    first_difference: TokenDifference | None


class ModelInfo(Struct, frozen=True):
    verdict: ModuleVerdict
    summary: str
    modules: tuple[ModuleInfo, ...]  # in the order of named_modules()
    unpaired: dict[str, str]  # the reference's other modules that it calls, each with the one that it is judged in
    step_name: str
    tokens: tuple[tuple[int, int], ...]  # by step, the first and the last that it handles
    # These are modules by steps. Errors are RMS over the reference's RMS, and NaN where there is no such call.
    errors: dict[Measure, Array]
    wrong: Array
    occurrences: Array  # which of a module's calls in a step has the largest error
    values: Array  # the reference's and the candidate's, one behind the other: a lone number, or else the RMS
    series: dict[str, tuple[tuple[float, ...], tuple[float, ...]]]  # lists of numbers that both runs return
    shown: CallId  # the call that the rest of the run is about
    first: CallId | None = None  # the first wrong call
    confirmed: bool = False  # With the reference's modules in the place of the wrong ones, the error goes.
    logits: Logits | None = None
    warnings: tuple[str, ...] = ()

    @property
    def steps(self) -> int:
        return self.wrong.shape[1]

    @property
    def logic(self) -> LogicState:
        found = {each.logic for each in self.modules}
        return (
            "differs" if "differs" in found else "same" if found == {"same"} and self.verdict == "pass" else "unknown"
        )

    def when(self, step: int) -> str:
        """Returns a step as in "step 5 (token 12)"."""
        if step >= len(self.tokens):
            return f"{self.step_name} {step}"
        first, last = self.tokens[step]
        return f"{self.step_name} {step} ({f'token {last}' if first == last else f'tokens {first}–{last}'})"


def module_title(name: str) -> str:
    return name or "the model itself"
