"""How an op is declared. docs/ops.md is the guide."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelscope.schema.machine import Need
from kernelscope.schema.rules import Rule
from kernelscope.schema.sizes import Require, Size, Value

EVERY_INTEGER = ""  # in `ties`, for all the outputs that hold integers
Axes = Sequence[str] | Mapping[str, str]
# Called as `inputs(draw, **sizes)`. Each implementation gets the values, in order, as its arguments.
# The engine's own ops return `Arguments`, which also say which of them are keywords.
MakeInputs = Callable[..., Mapping[str, Any] | tuple[dict[str, Any], Collection[str]]]
# One rule, one for each dtype, or a function of the dtype's name and the sizes.
Rules = Rule | Mapping[str, Rule] | Callable[[str, Mapping[str, Value]], Rule]


@dataclass(frozen=True)
class Built:
    """An implementation that is constructed anew for each run, after seeding, so that two get equal weights."""

    build: Callable[[], Callable[..., Any]]


@dataclass(frozen=True)
class Stepped:
    """An implementation that the engine drives one step at a time.

    `start(*inputs)` returns the state as a dict. `step(t, state, *inputs)` updates that dict or its tensors, and
    returns the step's outputs, without their step axis.
    """

    start: Callable[..., dict[str, Any]]
    step: Callable[..., Any]


Code = Callable[..., Any] | Stepped | Built


@dataclass(frozen=True)
class Steps:
    """Makes an op a stepped one. `count` and `state_every` are expressions over its sizes."""

    axis: str
    count: str
    state_axis: str | None = None  # where the state is recorded less often than the outputs
    state_every: str = "1"


@dataclass(frozen=True)
class Candidate:
    """An optimized version. Given as "module:name", it is imported only when it runs."""

    run: Code | str
    needs: tuple[Need, ...] = ()
    spare: bool = False  # it runs only when it is asked for


@dataclass(frozen=True)
class Preset:
    sizes: Mapping[str, Value]
    about: str = ""
    dtype: str | None = None  # by default the op's first
    seed: int = 0
    inputs: MakeInputs | None = None  # in place of the op's
    published: Rules | None = None


@dataclass(frozen=True, kw_only=True)
class Op:
    name: str
    inputs: MakeInputs
    reference: Code
    candidates: Mapping[str, Candidate | Code]
    # Each output's axes: names, or names with their sizes as expressions. One named after an input is that
    # buffer after the call; one named after an entry of a Stepped state is that entry, step by step.
    # Axes that depend on the sizes come from `axes(**sizes)`. Left out, outputs are whatever the reference returns.
    outputs: Mapping[str, Axes | Callable[..., Axes]] = field(default_factory=dict)
    rule: Rules | None = None  # decides in place of the noise rule
    published: Rules | None = None  # can be chosen in its place
    precision: str | None = None  # "tf32", "fp16" or "bf16", where candidates may use that inside
    in_place: Sequence[str] = ()  # inputs that candidates may overwrite
    # For an output, a mask of the elements that do not count, or `mask(*inputs)`.
    padding: Mapping[str, Any] = field(default_factory=dict)
    # For an integer output, `score(chosen, *inputs)`. Choices whose scores are equal but for rounding are both right.
    ties: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    sizes: Mapping[str, Size] = field(default_factory=dict)
    requires: Sequence[Require] = ()
    # The first is the default on a GPU, and "small" on a CPU. Each takes the sizes that it omits from the first.
    presets: Mapping[str, Preset] = field(default_factory=lambda: {"default": Preset({})})
    dtypes: Sequence[str] = ("fp32", "fp16", "bf16")
    steps: Steps | None = None
    baseline: str | None = None  # a candidate that the others are also set against
    # For a rule that defines a truth of its own: `truth(inputs, draw, **sizes)` gives the reference's inputs for it.
    truth: MakeInputs | None = None
    family: str = "My files"
    summary: str = ""
    formula: str = ""
    # These apply when a model file takes the op as its reference.
    aliases: Mapping[str, str] = field(default_factory=dict)  # the reference's parameters, by the names in such files
    optional_outputs: Sequence[str] = ()  # those that its candidate need not return
    one_step: Callable[..., Any] | None = None  # a stepped reference's single step, as a plain function

    def tie_score(self, output: str, is_integer: bool) -> Callable[..., Any] | None:
        return self.ties.get(output) or (self.ties.get(EVERY_INTEGER) if is_integer else None)

    def axes(self, output: str, sizes: Mapping[str, Any]) -> Axes:
        declared = self.outputs[output]
        return declared(**sizes) if callable(declared) else declared
