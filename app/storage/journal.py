"""The file from which a suite is resumed: a line of JSON for each case that has its verdicts."""

import hashlib
from pathlib import Path

import msgspec

from kernelscope.schema.case import OPTIONS, Case
from kernelscope.schema.encoding import as_json
from kernelscope.schema.errors import usage_error
from kernelscope.schema.records import CheckRecord
from kernelscope.schema.rules import Choice

_HEADER = b'{"kernelscope_journal":1}\n'
# Every key holds the options before this one. Later ones count only when given, so that a new one changes no old key.
_FIRST_OPTIONAL = list(OPTIONS).index("config")


class _Line(msgspec.Struct):
    key: str
    files: dict[str, str | None]  # those that the case read, with their digests
    records: list[CheckRecord]


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[str, _Line] = {}
        try:
            held = path.read_bytes() if path.exists() else b""
            if held and held.splitlines()[0] != _HEADER.strip():
                raise usage_error(f"{path} is not a journal of Kernelscope's, so it is left alone. Name a new file.")
            # A suite that was killed may have left half a line.
            self._append(_HEADER if not held else b"" if held.endswith(b"\n") else b"\n")
        except OSError as error:
            raise usage_error(f"{path} cannot be used as a journal: {error.strerror}.") from None
        for text in held.splitlines()[1:]:
            try:
                line = msgspec.json.decode(text, type=_Line)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            self._lines[line.key] = line

    def find(self, case: Case, choice: Choice) -> list[CheckRecord] | None:
        """Returns the records of a case, unless one of its files has changed since."""
        line = self._lines.get(_key(case, choice))
        if line and all(_digest(file) == digest for file, digest in line.files.items()):
            return line.records
        return None

    def add(self, case: Case, choice: Choice, records: list[CheckRecord], files: list[str]) -> None:
        if all(each.verdict != "error" for each in records):  # An error may have been the machine's.
            line = _Line(_key(case, choice), {file: _digest(file) for file in (*case.files(), *files)}, records)
            try:
                self._append(as_json(line) + b"\n")
            except OSError as error:
                raise usage_error(f"The journal {self._path} cannot be written: {error.strerror}.") from None

    def _append(self, data: bytes) -> None:
        with self._path.open("ab") as file:
            file.write(data)


def _key(case: Case, choice: Choice) -> str:
    names = ["target", *list(OPTIONS)[:_FIRST_OPTIONAL], *(option.name for option in case.given())]
    return hashlib.sha256(as_json(({name: getattr(case, name) for name in names}, choice))).hexdigest()


def _digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
