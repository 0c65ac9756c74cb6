"""Makes one call under the shadows, with PyTorch's fused and compiled code in its plain form."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelscope.engine.backends.inductor import noting_compiled_code
from kernelscope.engine.backends.recorder import LaunchRecorder, recording
from kernelscope.engine.backends.shadow_launch import NoFloat64, Roundings
from kernelscope.engine.common.conversion import Tensors, comparable
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.tensors import copy_inputs
from kernelscope.engine.common.torch_internals import FunctionMode, private, without_modes
from kernelscope.engine.execution.guards.padding import with_values
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.execution.reference import Reference
from kernelscope.engine.float64.jitter import Jitter, Source
from kernelscope.engine.float64.shadow_memory import OUTSIDE
from kernelscope.engine.float64.shadows import Shadows
from kernelscope.engine.isolation.torch_flags import TorchFlags
from kernelscope.engine.loading.call import Call

_ESCAPES = {torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__}
_FUSED_ATTENTION = "PyTorch's fused attention has no float64 form"
_COMPILED = "the kernels that torch.compile generates cannot be widened"


class Float64Run(NamedTuple):
    values: Tensors
    sources: dict[str, list[Source]]  # on which each output depends
    seen: Shadows


def run_in_float64(
    harness: Harness,
    call: Call,
    reference: Reference,
    jitter: Jitter | None = None,
    roundings: Roundings | None = None,
    kept_casts: str = "declared",
) -> Float64Run:
    roundings = (roundings or Roundings())._replace(tf32=not harness.plan.full_precision)
    shadows = Shadows(harness.monitor.tick, jitter, roundings, kept_casts)
    memory = shadows.memory
    found = call_under(shadows, LaunchRecorder(shadows=shadows), harness, call.with_inputs(copy_inputs(call.inputs)))
    values = {name: comparable(memory.read(each.detach()), harness.device) for name, each in found.items()}
    for name, mask in reference.padding.items():  # What lies there is left over, and would pass for a spread.
        if name in values and values[name].shape == mask.shape:
            values[name] = with_values(values[name], mask, reference.outputs[name])
    bits = {name: memory.sources_of([each]) for name, each in found.items()}
    sources = {name: [each for at, each in enumerate(memory.sources) if bits[name] >> at & 1] for name in found}
    memory.release()
    del found
    memory.refuse_imported_results()
    return Float64Run(values, sources, shadows)


def call_under(
    shadows: Shadows, recorder: LaunchRecorder, harness: Harness, call: Call, *within: AbstractContextManager[object]
) -> Tensors:
    """Makes a call on its very inputs, and returns the real results, whose shadows are in `shadows.memory`."""
    # The shadows look for this function's name in the stack, to tell where the implementation's own lines end.
    for tensor in tensors_in([call.inputs, call.weights()]):
        shadows.memory.watch(tensor)
    return harness.run_in_place(call, *within, shadowed(shadows, recorder))


@contextmanager
def shadowed(shadows: Shadows, recorder: LaunchRecorder) -> Iterator[None]:
    with shadows.memory.watching(), _plain_ops(shadows), recording(recorder), _Calls(shadows), shadows:
        yield


class _Calls(FunctionMode):
    """Handles the functions that the shadows would see too late, or not at all."""

    def __init__(self, shadows: Shadows) -> None:
        super().__init__()
        self._shadows = shadows

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _ESCAPES and args[0].is_floating_point():
            raise NoFloat64(OUTSIDE)  # The shadow would stay behind.
        if function is torch.Tensor.data_ptr:  # Mostly this only checks the alignment.
            with without_modes():
                self._shadows.memory.watch(args[0])
        if function is torch.Tensor.tolist and args[0].is_floating_point():
            with without_modes():
                self._shadows.work.note_unseen([args[0]])
                return self._shadows.memory.read(args[0].detach()).tolist()
        if function is torch.nn.functional.scaled_dot_product_attention:
            self._shadows.replaced = _FUSED_ATTENTION
            with sdpa_kernel(SDPBackend.MATH):  # The code may have chosen a back end of its own.
                return function(*args, **kwargs)
        if type(function).__name__ == "FlexAttentionHOP":
            self._shadows.replaced = _FUSED_ATTENTION
            return private("torch._higher_order_ops.flex_attention:math_attention")(*args, **kwargs)
        return function(*args, **kwargs)


@contextmanager
def _plain_ops(shadows: Shadows) -> Iterator[None]:
    """Switches off fused attention, cuDNN and oneDNN, which have no float64, and compiled code, which hides its ops."""

    def note_compiled() -> None:
        shadows.replaced = _COMPILED

    plain = TorchFlags.current().changed(cudnn_enabled=False, mkldnn_enabled=False, mha_fastpath=False)
    with plain.applied(), sdpa_kernel(SDPBackend.MATH), ExitStack() as stack:
        if "torch._dynamo.eval_frame" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(noting_compiled_code(note_compiled))
        yield
