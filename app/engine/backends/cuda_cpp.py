"""CUDA C++: kernels that NVRTC compiles, and PyTorch's extensions."""

import hashlib
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from kernelscope.engine.backends.backend import CompileError, LaunchReceiver
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.isolation import leftovers
from kernelscope.engine.isolation.cuda_emulation import not_emulated
from kernelscope.schema.machine import Need
from kernelscope.storage.cache_folders import writable

_BUILDER = "torch.utils.cpp_extension"
_HEADERS = (".h", ".hpp", ".cuh")
_BUILD_VARIABLES = ("CC", "CXX", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST")


class CudaCppBackend:
    need: Need = "nvrtc"

    def why_unavailable(self, no_gpu: str | None) -> str | None:
        if no_gpu:
            return no_gpu
        try:
            import_module("cuda.core")
        except Exception as error:  # Beside CUDA bindings of the wrong version, it raises more than ImportError.
            return f"cuda-core, which drives NVRTC, does not load ({error})"
        return None

    def versions(self) -> dict[str, str]:
        versions = {"cuda": torch.version.cuda} if torch.version.cuda else {}
        if "cuda.core" in sys.modules:
            versions["cuda-core"] = metadata.version("cuda-core")
        return versions

    @contextmanager
    def hooks(self, runs_files: bool) -> Iterator[None]:
        with Hooks() as hooks:
            if runs_files or _BUILDER in sys.modules:  # The builder is slow to import, and only a file may yet do so.
                with warnings.catch_warnings(action="ignore"):
                    builder = import_module(_BUILDER)
                for name in ("load", "load_inline"):
                    hooks.wrap(builder, name, _build)
            yield

    def launches_passed_to(self, receiver: LaunchReceiver) -> AbstractContextManager[object]:
        return nullcontext()  # They are made outside Python.

    def is_wrapper(self, error: BaseException) -> bool:
        return False

    def compile_error(self, chain: list[BaseException]) -> CompileError | None:
        return None


def _build(build: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """Builds an extension in a folder that is named after all that goes into it.

    PyTorch names the folder after the extension alone, so that two builds at once under one name load one binary.
    """
    given = dict(inspect.signature(build).bind(*arguments, **named).arguments)
    if not torch.cuda.is_available() and (
        given.get("with_cuda") or given.get("cuda_sources") or ".cu" in str(given.get("sources"))
    ):
        not_emulated(f"A CUDA C++ extension ({build.__name__})")
    if not given.get("is_python_module", True) or "TORCH_LIBRARY" in str(given):
        leftovers.note_irreversible()  # Its ops stay registered, and registering them again would abort.
    builder = sys.modules[_BUILDER]
    root = given.pop("build_directory", None) or os.environ.get("TORCH_EXTENSIONS_DIR")
    folder = writable(Path(root or builder.get_default_build_root()), "extensions").absolute()
    folder /= f"{given['name']}-{_digest(given)}"
    folder.mkdir(exist_ok=True)
    # The system frees this lock when its holder dies. PyTorch's own would outlive a killed build, and hang the next.
    with FileLock(folder / "build.lock"), Hooks() as hooks:
        (folder / "lock").unlink(missing_ok=True)
        if versioner := getattr(builder, "JIT_EXTENSION_VERSIONER", None):  # It would rename, and so rebuild, it.
            hooks.set(builder, "JIT_EXTENSION_VERSIONER", type(versioner)())
        return build(**given, build_directory=str(folder))


def _digest(given: dict[str, Any]) -> str:
    sources = given.get("sources", [])
    files = [Path(each) for each in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    folders = [*(each.parent for each in files), *map(Path, given.get("extra_include_paths") or ())]
    files += sorted({each for folder in folders for each in folder.glob("*") if each.suffix in _HEADERS})
    settings = {name: value for name, value in given.items() if name != "verbose"}
    variables = [os.environ.get(name) for name in _BUILD_VARIABLES]
    digest = hashlib.sha256(ascii((settings, variables, torch.__file__, torch.__version__, sys.version)).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
