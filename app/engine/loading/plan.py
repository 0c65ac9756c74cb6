"""A case, resolved against its op and this machine: which implementations run, and under which rule."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast

import torch

from kernelscope.engine.backends import machine
from kernelscope.engine.backends.recorder import Configs
from kernelscope.engine.common.tensors import main_dtype
from kernelscope.engine.loading import tensor_files
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.loaded import Loaded
from kernelscope.schema.case import Case
from kernelscope.schema.dtypes import short_name
from kernelscope.schema.resolution import resolve
from kernelscope.schema.rules import Rule, results_needed
from kernelscope.schema.sizes import Value
from kernelscope.schema.variants import AS_GIVEN

# How much a run does:
#   full     everything, with timings, traces of stores and the source
#   verdict  only what the verdict needs
#   once     each implementation is called once, and there is no truth
Depth = Literal["full", "verdict", "once"]


@dataclass(frozen=True)
class Plan:
    loaded: Loaded
    case: Case  # with nothing left out
    depth: Depth
    replayed: Any  # what the case's file of inputs holds
    further: tuple[str, ...]  # presets that belong to the same test
    rule: Rule | None
    published: dict[str, Rule]
    needed: frozenset[str]  # the results that the rules name
    candidates: tuple[str, ...]  # the case's, and any that the rules need
    # An experiment may change these.
    arguments: Arguments | None = None  # in place of the op's
    configs: Configs = None
    full_precision: bool = False  # no TF32, whatever the code asks for

    @property
    def device(self) -> torch.device:
        return torch.device(self.case.device)

    @property
    def sizes(self) -> Mapping[str, Value]:
        return cast(Mapping[str, Value], self.case.sizes)


def plan_case(loaded: Loaded, case: Case, depth: Depth = "full") -> Plan:
    op, info, depth = loaded.op, loaded.info, "once" if loaded.saved else depth
    replayed = tensor_files.read_inputs(case.inputs) if case.inputs else None
    if case.dtype is None and AS_GIVEN not in info.dtypes and replayed is not None:
        saved_in = short_name(main_dtype(replayed))
        case = case.changed(dtype=saved_in if saved_in in info.dtypes else None)
    further = tuple(info.presets)[1:] if info.every_preset and not case.preset else ()
    case = resolve(case, info, machine.describe())
    sizes = cast(Mapping[str, Value], case.sizes)
    rule = loaded.rule(op.rule, str(case.dtype), sizes)
    declared = op.presets[str(case.preset)].published or op.published
    published = {dtype: each for dtype in info.dtypes if (each := loaded.rule(declared, dtype, sizes))}
    needed, wanted = frozenset[str](), {*case.candidates}
    if depth != "once":
        rules = filter(None, (rule, published.get(str(case.dtype))))
        needed = frozenset(name for each in rules for name in results_needed(each))
        wanted |= {*needed, *filter(None, [op.baseline])}
    candidates = tuple(name for name in op.candidates if name in wanted)
    return Plan(loaded, case, depth, replayed, further, rule, published, needed, candidates, configs=case.config)
