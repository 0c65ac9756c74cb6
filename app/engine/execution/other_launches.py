"""Lists the launches that no hook of Triton's has seen, by one more call: those of CUDA C++ and of compilers."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from msgspec.structs import replace

from kernelscope.engine import exceptions
from kernelscope.engine.backends import inductor
from kernelscope.engine.backends.cuda_cpp import profiling, source_lines
from kernelscope.engine.execution.determinism import FIRST
from kernelscope.engine.execution.harness import Harness
from kernelscope.engine.loading import source_text
from kernelscope.engine.loading.call import Call
from kernelscope.schema.errors import Location
from kernelscope.schema.launches import Launch

_MOST_LAUNCHES = 200
_NOWHERE = Location("", 0)


def other_launches(harness: Harness, call: Call, name: str, known: Collection[str], compiled: bool) -> list[Launch]:
    """`known` names the Triton kernels. A kernel that cannot be recorded is no worse for that."""
    generated: list[Launch] = []

    def receive(kernel: str, location: Location, launch: Callable[[], Any], arguments: Any) -> Any:
        generated.append(Launch(kernel, location, (), (), language="Inductor"))
        return launch()

    def run() -> None:
        with inductor.kernels_passed_to(receive):
            harness.observe(call, FIRST)

    profiled: list[profiling.Profiled] = []
    try:
        if harness.device.type == "cuda":
            profiled = profiling.profile(run)
        else:
            run()
    except Exception as error:
        exceptions.raise_if_fatal(error)
    files = source_lines.files_near(source_text.files_of(harness.plan, name))
    # A CUDA graph is replayed with no call of its kernels.
    places = {kernel: location for _, kernel, location in inductor.definitions() if compiled}
    places |= {each.kernel: each.location for each in generated}
    found = []
    for kernel, grid, block, is_pytorchs in profiled:
        if kernel in places:
            found.append(Launch(kernel, places[kernel], grid, (), block=block, language="Inductor"))
        elif not (is_pytorchs or kernel in known):
            place = source_lines.definition(kernel, files)
            found.append(
                Launch(kernel, place or _NOWHERE, grid, (), block=block, language="CUDA C++" if place else "other")
            )
    listed = {each.kernel for each in found}
    found += [each for each in generated if each.kernel not in listed]
    return [replace(each, calls=calls) for each, calls in Counter(found).items()][:_MOST_LAUNCHES]
