"""A folder of assertions: assertions.jsonl, with a line for each, and their saved runs beside it."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from kernelscope.schema.encoding import as_json
from kernelscope.schema.errors import usage_error
from kernelscope.schema.records import AssertionRecord
from kernelscope.storage.files import replacing
from kernelscope.storage.run_file import SUFFIX, is_saved_run

LIST = "assertions.jsonl"
_LONGEST_NAME = 80  # characters of a test's name
_LARGEST_LIST = 2**28  # bytes


def holds_assertions(path: str) -> bool:
    return (Path(path) / LIST).is_file() or (Path(path).name == LIST and Path(path).is_file())


class AssertionFolder:
    def __init__(self, path: str | Path) -> None:
        """Takes the folder, or the list in it."""
        self.path = (Path(path).parent if Path(path).name == LIST else Path(path)).absolute()
        self._list = self.path / LIST

    def begin(self) -> None:
        """Makes the folder, and removes what an earlier run has listed in it. Other files stay."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._remove_runs(self.read() if self._list.exists() else [])
            self._list.write_bytes(b"")
        except OSError as error:
            raise usage_error(f"{self.path} cannot be written: {error.strerror}.") from None

    def new_run(self, test: str, number: int) -> Path:
        name = re.sub(
            r"[^A-Za-z0-9_.-]+", "_", test.rpartition("/")[2] if "::" not in test else test.partition("::")[2]
        )
        digest = hashlib.sha256(f"{test} {number}".encode(errors="backslashreplace")).hexdigest()[:8]
        return self.path / f"{name[:_LONGEST_NAME].strip('_.-')}-{digest}{SUFFIX}"

    def run_of(self, record: AssertionRecord) -> Path | None:
        """Whoever wrote the list chose the name, so it counts only as that of a saved run in this folder."""
        is_plain = record.run and Path(record.run).name == record.run and is_saved_run(record.run)
        return self.path / record.run if record.run and is_plain else None

    def add(self, record: AssertionRecord) -> None:
        with self._locked(), self._list.open("ab") as file:
            file.write(as_json(record) + b"\n")

    def read(self) -> list[AssertionRecord]:
        try:
            if self._list.stat().st_size > _LARGEST_LIST:
                raise usage_error(f"{self._list} is too large for a list of assertions.")
            lines = self._list.read_text("utf-8-sig").split("\n")
        except OSError as error:
            raise usage_error(f"{self._list} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise usage_error(f"{self._list} is not UTF-8 text.") from None
        records = []
        for number, line in enumerate(lines, 1):
            try:
                records += [msgspec.json.decode(line, type=AssertionRecord)] if line.strip() else []
            except msgspec.DecodeError as error:
                if number < len(lines):  # A run that was killed may have left half of its last line.
                    raise usage_error(f"Line {number} of {self._list} is no assertion ({error}).") from None
        return records

    def update(self, test: str, newer: "AssertionFolder") -> None:
        """Puts the results of running one test again in the place of its earlier ones."""
        with self._locked():
            old = self.read()
            new = [
                replace(each, test=test, origin=each.origin and replace(each.origin, saved_in=str(self.path)))
                for each in newer.read()
            ]
            first = next((at for at, each in enumerate(old) if each.test == test), len(old))
            self._remove_runs([each for each in old if each.test == test])
            for record in new:
                if (source := newer.run_of(record)) and source.exists():
                    source.replace(self.path / source.name)
            with replacing(self._list) as file:
                for record in (*old[:first], *new, *(each for each in old[first:] if each.test != test)):
                    file.write(as_json(record) + b"\n")

    def _remove_runs(self, records: Sequence[AssertionRecord]) -> None:
        for path in filter(None, map(self.run_of, records)):
            path.unlink(missing_ok=True)

    def _locked(self) -> FileLock:
        return FileLock(self.path / f".{LIST}.lock")  # Under xdist several processes write.
