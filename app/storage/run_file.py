"""The .ksrun file, which holds saved runs and the engine's cached ones. docs/sharing.md gives the format."""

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

from kernelscope.schema.encoding import as_json, as_msgpack
from kernelscope.schema.errors import RunError, usage_error
from kernelscope.schema.formatting import byte_size
from kernelscope.schema.report import Report
from kernelscope.schema.rules import REFERENCE
from kernelscope.schema.saved import Piece, Saved, TensorInfo, TensorKey
from kernelscope.schema.version import VERSION
from kernelscope.storage.files import check_writable, replacing
from kernelscope.storage.migrations import MIGRATIONS

SUFFIX = ".ksrun"
FORMAT, FORMAT_VERSION = "kernelscope run", 2
WHOLE_UP_TO = 2**29  # bytes of tensors; past that a saved run keeps only an excerpt of its largest outputs
LARGEST_FILE, _LARGEST_DESCRIPTION = 2**30, 2**27


class _Format(Struct):
    format: str
    version: int
    written_by: str = ""


def is_saved_run(path: str) -> bool:
    return path.lower().endswith(SUFFIX)


def check_name(path: str | os.PathLike[str]) -> None:
    """Refuses a name that is not a saved run's, so that a slip cannot overwrite a kernel."""
    if not is_saved_run(os.fspath(path)):
        raise usage_error(f"The name of a saved run ends in {SUFFIX}, and {path} does not.")
    check_writable(path)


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
            self._open = self._archive.open(member(len(self.tensors)), "w", force_zip64=True)
            self.tensors.append(piece.tensor)
        self._open.write(piece.data)

    def close(self) -> None:
        if self._open:
            self._open.close()


@contextmanager
def writing(path: str | os.PathLike[str], report: Report, notes: str = "", cached: bool = False) -> Iterator[Writer]:
    """Yields a writer for the run's tensors. A `cached` run keeps its origin, and need not survive a power cut."""
    check_name(path)
    with replacing(path, durable=not cached) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("format.json", as_json(_Format(FORMAT, FORMAT_VERSION, VERSION)))
        writer = Writer(archive)
        try:
            yield writer
        finally:
            writer.close()
        kept = {str(each.key.output): each.shape[0] for each in writer.tensors if each.key.role == "positions"}
        run = replace(report.run, file=report.run.file if cached else None, kept=kept)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        archive.writestr("run.msgpack", as_msgpack(Saved(replace(report, run=run), notes, tuple(writer.tensors), now)))


@contextmanager
def reading(path: str, cached: bool = False) -> Iterator[tuple[Saved, zipfile.ZipFile]]:
    """Yields a run's description and its archive. An exception inside the block is reported as damage to the file.

    A `cached` run was written by this program a moment ago, and may be of any size.
    """
    largest = math.inf if cached else LARGEST_FILE
    if not os.path.isfile(path):
        raise usage_error(f"There is no file {path}.")
    if (size := os.path.getsize(path)) > largest:
        raise usage_error(f"{path} holds {byte_size(size)}, and a saved run at most {byte_size(LARGEST_FILE)}.")
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {each.filename: each.file_size for each in archive.infolist()}
            described = sizes.get("format.json", 0) + sizes.get("run.msgpack", 0)
            if sum(sizes.values()) > largest or described > _LARGEST_DESCRIPTION:
                raise usage_error(f"{path} unpacks to more than a saved run may hold.")
            yield _description(path, archive), archive
    except (RunError, MemoryError):
        raise
    except PermissionError as error:
        raise usage_error(f"{path} cannot be read: {error.strerror}.") from None
    except Exception as error:  # zipfile raises a dozen kinds.
        reason = str(error.args[0] if error.args else type(error).__name__).rstrip(".")
        raise usage_error(f"{path} is damaged, cut short, or no saved run ({reason}).") from None


def _description(path: str, archive: zipfile.ZipFile) -> Saved:
    found = msgspec.json.decode(archive.read("format.json"), type=_Format)
    if found.format != FORMAT or found.version < 1:
        raise ValueError("it names another format")
    if found.version > FORMAT_VERSION:
        newer = f"{path} was saved by a newer Kernelscope ({found.written_by}), in format {found.version}."
        raise usage_error(f"{newer} This one reads up to format {FORMAT_VERSION}: update it.")
    description = msgspec.msgpack.decode(archive.read("run.msgpack"))
    for version in range(found.version, FORMAT_VERSION):
        MIGRATIONS[version](description)
    saved = msgspec.convert(description, Saved)
    if not _fits_together(saved):
        raise ValueError("its parts do not fit together")
    return saved


def _fits_together(saved: Saved) -> bool:
    report, run = saved.report, saved.report.run
    shapes = {each.name: (run.kept[each.name],) if each.name in run.kept else each.shape for each in run.outputs}
    checks = [(each.candidate, check) for each in report.judgements for check in each.checks]
    needed = {TensorKey("values", each, name) for name in shapes for each in run.implementations_with(name)}
    needed |= {TensorKey("values", each, check.output) for name, check in checks for each in (name, check.against)}
    needed |= {TensorKey("positions", None, name) for name in run.kept}
    held = {each.key: each.shape for each in saved.tensors}
    return (
        REFERENCE in run.implementations
        and any(each.kind == "output" for each in run.outputs)
        and 0 < len(run.candidates) == len(run.case.candidates)
        and tuple(each.candidate for each in report.judgements) == run.candidates
        and set(run.candidates) <= set(run.implementations)
        and all(len(each.axes) == len(each.shape) and min(each.shape, default=0) >= 0 for each in run.outputs)
        and all(key.output in shapes and held.get(key) == shapes[key.output] for key in needed)
        and all(check.overview.numpy().size == math.prod(check.overview.shape) for _, check in checks)
    )
