"""A case: everything that decides what a run computes. Each of its options is declared here and nowhere else."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from msgspec import Struct
from msgspec.structs import replace

from kernelscope.schema import targets
from kernelscope.schema.inexact import FORMATS
from kernelscope.schema.machine import AUTO, Place
from kernelscope.schema.options import Option, options_of
from kernelscope.schema.rules import APPROXIMATE
from kernelscope.schema.sizes import Size, Value
from kernelscope.schema.variants import AS_GIVEN, LAYOUTS, VALUES

SEED = Size("Fixes the inputs; a seed gives the same ones every time", minimum=0, maximum=2**63 - 1)
DEFAULT_TIMEOUT = 120.0  # seconds for each case
DEFAULT_BUDGET = 20.0  # seconds of experiments for each failing candidate
HUNT_BUDGET = 120.0  # seconds for each candidate's hunt
UNWRITTEN = "unwritten"  # as padding: whatever the candidate leaves unwritten where the reference holds a filler
RANDOM = "random"
WEIGHTS = {
    AS_GIVEN: "As the op or the file makes them",
    RANDOM: "Random, wherever a weight has one value throughout, or an input is all ones or all zeros",
}
PRECISIONS = {
    "tf32": "It multiplies fp32 matrices in TF32",
    "fp16": "It holds intermediate results in fp16",
    "bf16": "It holds intermediate results in bf16",
    APPROXIMATE: "Its formula only approximates the reference's, as tanh does erf in GELU",
    **FORMATS,
}


class Case(Struct, frozen=True):
    """A target and its options. What is left out comes from the preset and the machine, through `resolve`.

    A new option goes last, with a default under which every case behaves as before.
    """

    target: str
    preset: Annotated[
        str | None, Option("A preset of the op. On a CPU the default is 'small'.", "NAME", own_field=True)
    ] = None
    sizes: Annotated[
        dict[str, Value | str], Option("A size; may repeat.", "NAME=VALUE", flag="--set", own_field=True)
    ] = {}
    dtype: Annotated[str | None, Option("fp32, fp16 or bf16; for a file also fp64.", "NAME", own_field=True)] = None
    seed: Annotated[int | None, Option(f"{SEED.meaning}.", "N", own_field=True)] = None
    device: Annotated[str, Option("cpu, cuda or cuda:N.", "NAME", for_tensors=True, own_field=True)] = AUTO
    candidates: Annotated[
        tuple[str, ...],
        Option(
            "NAME, FILE or FILE:NAME; may repeat.", "X", "--candidate", keyword=None, names_files=True, own_field=True
        ),
    ] = ()
    reference: Annotated[
        str | None,
        Option("NAME, FILE, FILE:NAME or a built-in kernel.", "X", keyword="against", names_files=True, own_field=True),
    ] = None
    backward: Annotated[
        bool,
        Option("Also compare the gradients of inputs and parameters.", label="backward", unset="compare gradients"),
    ] = False
    inputs: Annotated[
        str | None,
        Option(
            "Saved tensors, in place of random inputs.",
            "FILE",
            keyword="replay",
            label="inputs",
            names_files=True,
            own_field=True,
        ),
    ] = None
    values: Annotated[
        str,
        Option(
            "Values for the first float input, and any others of its shape.", "NAME", label="values", choices=VALUES
        ),
    ] = AS_GIVEN
    layout: Annotated[str, Option("How the float inputs lie in memory.", "NAME", label="layout", choices=LAYOUTS)] = (
        AS_GIVEN
    )
    precision: Annotated[
        str | None,
        Option(
            "A lower precision that the candidate uses inside on purpose.",
            "NAME",
            label="precision",
            choices=PRECISIONS,
            unset="full",
            for_tensors=True,
        ),
    ] = None
    in_place: Annotated[
        tuple[str, ...],
        Option(
            "An input that the candidate may overwrite.", "INPUT", label="in place", unset="inputs it may overwrite"
        ),
    ] = ()
    padding: Annotated[
        tuple[str, ...],
        Option(
            f"Elements that do not count: 'out[:, 100:]', or '{UNWRITTEN}'.",
            "SLICE",
            label="padding",
            unset=f"out[:, 100:]; {UNWRITTEN}",
            separator="; ",
            for_tensors=True,
        ),
    ] = ()
    config: Annotated[
        int | None,
        Option(
            "Every autotuned kernel takes its N-th config, counted from 0.",
            "N",
            label="config",
            minimum=0,
            unset="the autotuner's",
        ),
    ] = None
    host: Annotated[
        str | None,
        Option(
            "An ssh host, a worker, 'local', 'all', or traits: arch=sm_90. May repeat.",
            "HOST",
            "--on",
            keyword=None,
            own_field=True,
        ),
    ] = None
    weights: Annotated[
        str, Option("Values for weights that were left at ones or zeros.", "NAME", label="weights", choices=WEIGHTS)
    ] = AS_GIVEN
    any_dtype: Annotated[
        bool, Option("Allow results in another dtype than the reference's.", label="result", unset="may have any dtype")
    ] = False
    layers: Annotated[
        bool,
        Option("Judge each module of a model on the reference's inputs.", label="layers", unset="judge each module"),
    ] = False
    call: Annotated[
        str | None,
        Option(
            "Check only this call inside a model, with its real inputs.",
            "MODULE@STEP",
            label="call",
            unset="MODULE@STEP",
        ),
    ] = None
    any_order: Annotated[
        bool,
        Option("Allow the indices in a row, and their values, in any order.", label="order", unset="rows in any order"),
    ] = False

    @property
    def is_of_model(self) -> bool:
        return self.layers or bool(self.call)

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def resized(self, sizes: Mapping[str, Value | str]) -> Self:
        return replace(self, sizes={**self.sizes, **sizes})

    @property
    def place(self) -> Place:
        return Place(self.device, self.host)

    def at(self, place: Place) -> Self:
        return replace(self, device=place.device, host=place.host)

    def given(self) -> dict[Option, Any]:
        """Returns the options that differ from their defaults, with their values."""
        values = {option: getattr(self, name) for name, option in OPTIONS.items()}
        return {option: value for option, value in values.items() if value != option.default}

    def files(self) -> list[str]:
        specs = [item for option, value in self.given().items() if option.names_files for item in option.items(value)]
        return [file for spec in (self.target, *specs) if (file := targets.split(spec)[0])]

    def with_absolute_paths(self) -> Self:
        changes = {
            option.name: tuple(map(targets.absolute, value)) if option.kind == "list" else targets.absolute(value)
            for option, value in self.given().items()
            if option.names_files
        }
        return replace(self, target=targets.absolute(self.target), **changes)

    def sizes_text(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.sizes.items() if value is not False)

    def options_text(self) -> str:
        """Returns what sets the case apart beyond its sizes, as in "layout: padded, backward"."""
        texts = []
        for option, value in self.given().items():
            if option.label:
                items = map(targets.short, option.items(value)) if option.names_files else option.items(value)
                texts.append(option.label if option.kind == "flag" else f"{option.label}: {' '.join(items)}")
        return ", ".join(texts)


OPTIONS = options_of(Case(""))
