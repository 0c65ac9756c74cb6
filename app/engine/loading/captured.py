"""A plan for two functions and the very inputs that they were seen to get, in a test or inside a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from kernelscope.engine.isolation.torch_flags import TorchFlags
from kernelscope.engine.loading.call import Arguments
from kernelscope.engine.loading.declaration import Op
from kernelscope.engine.loading.loaded import Loaded, describe
from kernelscope.engine.loading.plan import Depth, Plan, plan_case
from kernelscope.schema.case import Case
from kernelscope.schema.machine import CPU
from kernelscope.schema.variants import AS_GIVEN


def captured_plan(
    name: str,
    reference: Callable[..., Any],
    candidates: Mapping[str, Callable[..., Any]],
    arguments: Arguments,
    flags: TorchFlags,
    tensors: Sequence[torch.Tensor],
    saved: bool = False,
    depth: Depth = "full",
    **options: Any,
) -> Plan:
    """The `tensors` say on which device to compare.

    Real inputs may hang together in ways that cannot be seen, as sines and cosines do, so no guard tries others. What
    becomes of them, and which dtype a result has, is for the code round the call to mind.
    """
    op = Op(
        name=name,
        inputs=lambda draw: arguments,
        reference=reference,
        candidates=candidates,
        dtypes=(AS_GIVEN,),
        in_place=tuple(arguments.inputs),
    )
    loaded = Loaded(op, describe(op, name), flags, saved, callers_own=True, scripted=True, captured=True)
    device = next((str(each.device) for each in tensors if each.device.type == "cuda"), CPU)
    # A name may end as a file's does, and the target would then be taken for one.
    case = Case(f"{name} (captured)", device=device, any_dtype=True, **options)
    return replace(plan_case(loaded, case, depth), arguments=arguments)
