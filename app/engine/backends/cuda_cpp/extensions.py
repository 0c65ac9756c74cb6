"""Builds PyTorch's extensions: each in a folder of its own, with line information, and under its own time limit."""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from kernelscope.engine.backends.hooks import Hooks
from kernelscope.engine.common import progress
from kernelscope.engine.isolation import leftovers
from kernelscope.engine.isolation.cuda_emulation import not_emulated
from kernelscope.storage.cache_folders import writable

BUILDER = "torch.utils.cpp_extension"
_HEADERS = (".h", ".hpp", ".cuh")
_BUILD_VARIABLES = ("CC", "CXX", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST")
given_files: dict[str, None] = {}  # the source files of this process's extensions
generated_files: dict[str, None] = {}  # those that PyTorch has written for sources that were given as text


def build_extension(build: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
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
    if not torch.version.hip:  # This changes no code, and lets the sanitizer name a line.
        given["extra_cuda_cflags"] = [*(given.get("extra_cuda_cflags") or ()), "-lineinfo"]
    given_files.update(dict.fromkeys(str(each.absolute()) for each in _sources(given)))
    builder = sys.modules[BUILDER]
    root = given.pop("build_directory", None) or os.environ.get("TORCH_EXTENSIONS_DIR")
    folder = writable(Path(root or builder.get_default_build_root()), "extensions").absolute()
    folder /= f"{given['name']}-{_digest(given)}"
    folder.mkdir(exist_ok=True)
    # The system frees this lock when its holder dies. PyTorch's own would outlive a killed build, and hang the next.
    monitor = progress.current.get()
    compiling = monitor.compiling(given["name"]) if monitor else nullcontext()
    generated_files[str(folder / "cuda.cu")] = None
    with compiling, FileLock(folder / "build.lock"), Hooks() as hooks:
        (folder / "lock").unlink(missing_ok=True)
        if versioner := getattr(builder, "JIT_EXTENSION_VERSIONER", None):  # It would rename, and so rebuild, it.
            hooks.set(builder, "JIT_EXTENSION_VERSIONER", type(versioner)())
        return build(**given, build_directory=str(folder))


def _sources(given: dict[str, Any]) -> list[Path]:
    sources = given.get("sources", [])
    return [Path(each) for each in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def _digest(given: dict[str, Any]) -> str:
    files = _sources(given)
    folders = [*(each.parent for each in files), *map(Path, given.get("extra_include_paths") or ())]
    files += sorted({each for folder in folders for each in folder.glob("*") if each.suffix in _HEADERS})
    settings = {name: value for name, value in given.items() if name != "verbose"}
    variables = [os.environ.get(name) for name in _BUILD_VARIABLES]
    digest = hashlib.sha256(ascii((settings, variables, torch.__file__, torch.__version__, sys.version)).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
