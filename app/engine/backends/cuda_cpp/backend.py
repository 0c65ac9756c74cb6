"""CUDA C++: kernels that NVRTC compiles, and PyTorch's extensions."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module, metadata

import torch

from kernelscope.engine.backends.backend import CompileError, LaunchReceiver
from kernelscope.engine.backends.cuda_cpp import compile_errors
from kernelscope.engine.backends.cuda_cpp.extensions import BUILDER, build_extension
from kernelscope.engine.backends.hooks import Hooks
from kernelscope.schema.machine import Need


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
    def hooks(self, runs_files: bool, callers_own: bool) -> Iterator[None]:
        with Hooks() as hooks:
            if runs_files or BUILDER in sys.modules:  # The builder is slow to import, and only a file may yet do so.
                with warnings.catch_warnings(action="ignore"):
                    builder = import_module(BUILDER)
                for name in ("load", "load_inline"):
                    hooks.wrap(builder, name, build_extension)
            yield

    def launches_passed_to(self, receiver: LaunchReceiver) -> AbstractContextManager[object]:
        return nullcontext()  # They are made outside Python.

    def is_wrapper(self, error: BaseException) -> bool:
        return False

    def compile_error(self, chain: list[BaseException]) -> CompileError | None:
        return compile_errors.compile_error(chain)
