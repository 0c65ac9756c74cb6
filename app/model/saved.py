"""The file of a saved run. docs/sharing.md gives the format; every later version must go on reading it."""

import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import IO

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kernelscope.model.faults import FaultError, refusal
from kernelscope.model.files import replacing
from kernelscope.model.report import Report
from kernelscope.model.rules import REFERENCE
from kernelscope.model.version import VERSION
from kernelscope.model.wording import byte_size

SUFFIX = ".ksrun"
FORMAT, FORMAT_VERSION = "kernelscope run", 1
WHOLE_UP_TO = 2**29  # bytes of tensors; past that a run keeps only an excerpt of its largest outputs
LARGEST_FILE, _LARGEST_DESCRIPTION = 2**30, 2**27
KEPT = "kept positions"  # in place of a side: the flat index of each element of an excerpt


class TensorInfo(Struct, frozen=True):
    side: str
    output: str
    dtype: str  # as PyTorch names it
    shape: tuple[int, ...]


class Piece(Struct, frozen=True, tag=True):
    """Some of a tensor's bytes. A tensor's pieces come in order, and together."""

    tensor: TensorInfo
    data: bytes


class Saved(Struct, frozen=True, tag=True):
    report: Report
    notes: str
    tensors: tuple[TensorInfo, ...]
    saved_at: str


class _Format(Struct):
    format: str
    version: int
    written_by: str = ""


def is_saved_run(path: str) -> bool:
    return path.lower().endswith(SUFFIX)


def check_name(path: str | os.PathLike[str]) -> None:
    """So that a slip cannot overwrite a kernel, and a bad folder shows before the run."""
    if not is_saved_run(os.fspath(path)):
        raise refusal(f"The name of a saved run ends in {SUFFIX}, and {path} does not.")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise refusal(f"{path} cannot be written: there is no such folder.")


def member(position: int) -> str:
    return f"tensors/{position}"


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._open: IO[bytes] | None = None
        self.tensors: list[TensorInfo] = []

    def add(self, piece: Piece) -> None:
        if self._open is None or self.tensors[-1] != piece.tensor:
            self.close()
            self._open = self._archive.open(member(len(self.tensors)), "w")
            self.tensors.append(piece.tensor)
        self._open.write(piece.data)

    def close(self) -> None:
        if self._open:
            self._open.close()


@contextmanager
def writing(path: str | os.PathLike[str], report: Report, notes: str) -> Iterator[Writer]:
    check_name(path)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("format.json", msgspec.json.encode(_Format(FORMAT, FORMAT_VERSION, VERSION)))
        writer = Writer(archive)
        try:
            yield writer
        finally:
            writer.close()
        kept = {each.output: each.shape[0] for each in writer.tensors if each.side == KEPT}
        report = replace(report, run=replace(report.run, file=None, kept=kept))
        saved = Saved(report, notes, tuple(writer.tensors), datetime.now(UTC).isoformat(timespec="seconds"))
        archive.writestr("run.msgpack", msgspec.msgpack.encode(saved))


@contextmanager
def reading(path: str) -> Iterator[tuple[Saved, zipfile.ZipFile]]:
    """Whatever goes wrong inside the block is damage to the file too."""
    if not os.path.isfile(path):
        raise refusal(f"There is no file {path}.")
    if (size := os.path.getsize(path)) > LARGEST_FILE:
        raise refusal(f"{path} holds {byte_size(size)}, and a saved run at most {byte_size(LARGEST_FILE)}.")
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {each.filename: each.file_size for each in archive.infolist()}
            described = sizes.get("format.json", 0) + sizes.get("run.msgpack", 0)
            if sum(sizes.values()) > LARGEST_FILE or described > _LARGEST_DESCRIPTION:
                raise refusal(f"{path} unpacks to more than a saved run may hold.")
            yield _description(path, archive), archive
    except (FaultError, MemoryError):
        raise
    except PermissionError as error:
        raise refusal(f"{path} cannot be read: {error.strerror}.") from None
    except Exception as error:  # zipfile raises a dozen kinds
        reason = str(error.args[0] if error.args else type(error).__name__).rstrip(".")
        raise refusal(f"{path} is damaged, cut short, or no saved run ({reason}).") from None


def _description(path: str, archive: zipfile.ZipFile) -> Saved:
    found = msgspec.json.decode(archive.read("format.json"), type=_Format)
    if found.format != FORMAT or found.version < 1:
        raise ValueError("it names another format")
    if found.version > FORMAT_VERSION:
        newer = f"{path} was saved by a newer Kernelscope ({found.written_by}), in format {found.version}."
        raise refusal(f"{newer} This one reads up to format {FORMAT_VERSION}: update it.")
    saved = msgspec.msgpack.decode(archive.read("run.msgpack"), type=Saved)
    if not _fits_together(saved):
        raise ValueError("its parts do not fit together")
    return saved


def _fits_together(saved: Saved) -> bool:
    report, run = saved.report, saved.report.run
    shapes = {each.name: (run.kept[each.name],) if each.name in run.kept else each.shape for each in run.outputs}
    needed = {(side, name) for name in shapes for side in run.sides_with(name)} | {(KEPT, name) for name in run.kept}
    checks = [(each.candidate, check) for each in report.judgements for check in each.checks]
    needed |= {(side, check.output) for candidate, check in checks for side in (candidate, check.against)}
    held = {(each.side, each.output): each.shape for each in saved.tensors}
    return (
        REFERENCE in run.sides
        and any(each.kind == "output" for each in run.outputs)
        and 0 < len(run.candidates) == len(run.case.candidates)
        and tuple(each.candidate for each in report.judgements) == run.candidates
        and set(run.candidates) <= set(run.sides)
        and all(len(each.axes) == len(each.shape) and min(each.shape, default=0) >= 0 for each in run.outputs)
        and all(key[1] in shapes and held.get(key) == shapes[key[1]] for key in needed)
        and all(check.overview.numpy().size == math.prod(check.overview.shape) for _, check in checks)
    )
