"""Runs a case under NVIDIA's compute-sanitizer, in processes of their own, and reads what it reports."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from kernelscope.engine.backends.cuda_cpp import source_lines
from kernelscope.schema.case import Case
from kernelscope.schema.errors import Location
from kernelscope.schema.findings import Finding

CASE_FILE, SOURCE_SUFFIX = "case.json", ".cu"  # in the folder through which the processes talk
TIME_LIMIT = 100.0  # seconds
_TOOLS = ("memcheck", "racecheck", "initcheck")
_MOST_FINDINGS = 4
_PREFIX = "========="
_PLACE = re.compile(
    r"\bat (?P<function>.+?)(?:\+0x[0-9a-f]+)?(?: in (?P<file>\S+?):(?P<line>\d+))?(?: \[.*\])?$", re.MULTILINE
)
# In older versions the offset comes first, and the function last.
_OLDER_PLACE = re.compile(r"\bat 0x[0-9a-f]+ in (?:(\S+?:\d+):)?(.+?)(?: \[.*\])?$", re.MULTILINE)
_THREAD = re.compile(r"by thread (\(.*?\)) in block (\(.*?\))")


class Error(NamedTuple):
    cause: str
    summary: str
    places: list[tuple[str, str, int]]  # functions with their files and lines, innermost first


class Outcome(NamedTuple):
    findings: list[Finding]
    note: str  # why some tool did not get to the end


def program() -> str | None:
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    folders = [os.environ.get("PATH", ""), *(os.path.join(each, "bin") for each in homes if each)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def run(case: Case, files: Sequence[str], tick: Callable[[], None]) -> Outcome:
    """`files` may hold the kernels' source, and `tick` may raise to end the wait."""
    with tempfile.TemporaryDirectory(prefix="kernelscope-sanitizer-") as name, ExitStack() as stack:
        (folder := Path(name)).joinpath(CASE_FILE).write_bytes(msgspec.json.encode(case))
        processes = {tool: _start(tool, folder, stack) for tool in _TOOLS}
        deadline = time.monotonic() + TIME_LIMIT
        while (
            running := [tool for tool, each in processes.items() if each.poll() is None]
        ) and time.monotonic() < deadline:
            tick()
            time.sleep(0.1)
        logs = [path.read_text(errors="replace") for tool in _TOOLS if (path := folder / tool).exists()]
        compiled = [each.read_text() for each in folder.glob(f"*{SOURCE_SUFFIX}")]
        findings = findings_in("\n".join(logs), compiled, files)
        note = f"{', '.join(running)} did not end in {TIME_LIMIT:g} s" if running else _why_not(logs, processes, folder)
        return Outcome(findings, note)


def findings_in(log: str, compiled: Sequence[str], files: Sequence[str]) -> list[Finding]:
    """Returns one finding for each cause and line in the user's kernels. `compiled` has the texts that were built."""
    found: dict[tuple[str, Location], Finding] = {}
    for error in _errors(log):
        places = [each for place in error.places if (each := _located(*place, compiled, files))]
        if places:
            others = [each for each in dict.fromkeys(places[1:]) if each != places[0] and error.cause == "race"]
            summary = error.summary + "".join(f" The other access is on line {each.line}." for each in others[:1])
            found.setdefault((error.cause, places[0]), Finding(error.cause, summary, True, location=places[0]))
    # What a stray load reads is uninitialised too.
    stray = {place for cause, place in found if cause == "out-of-bounds"}
    return [each for (cause, place), each in found.items() if cause != "unwritten" or place not in stray][
        :_MOST_FINDINGS
    ]


def _errors(log: str) -> Iterator[Error]:
    lines = "\n".join(
        line.removeprefix(_PREFIX).removeprefix(" ") for line in log.splitlines() if "Host Frame" not in line
    )
    lines = _OLDER_PLACE.sub(lambda old: f"at {old[2]}" + (f" in {old[1]}" if old[1] else ""), lines)
    for block in re.split(r"\n(?=\S)", re.sub(r"Device Frame: ?", "at ", lines)):
        places = [
            (source_lines.kernel_name(each["function"]), each["file"] or "", int(each["line"] or 0))
            for each in _PLACE.finditer(block)
        ]
        who = "Thread {} of block {}".format(*thread.groups()) if (thread := _THREAD.search(block)) else "A thread"
        if found := re.match(r"Invalid __(\w+)__ (\w+) of size (\d+)", block):
            space, access, size = found.groups()
            where = re.search(
                r"is (?:(misaligned)|([\d,.]+ bytes (?:after|before)) the nearest allocation .*? of size ([\d,.]+))",
                block,
            )
            place = (
                "out of bounds"
                if not where
                else "at a misaligned address"
                if where[1]
                else f"{where[2]} an allocation of {where[3]} bytes"
            )
            verb = {"read": "reads", "write": "writes"}.get(access, "updates")
            yield Error("out-of-bounds", f"{who} {verb} {size} bytes of {space} memory, {place}.", places)
        elif found := re.match(r"Uninitialized __(\w+)__ memory read", block):
            yield Error("unwritten", f"{who} reads {found[1]} memory that nothing has written.", places)
        elif re.match(r"(Error|Warning): Race reported", block, re.IGNORECASE):
            yield Error("race", "Two threads use one address of shared memory with no barrier between them.", places)


def _located(function: str, file: str, line: int, compiled: Sequence[str], files: Sequence[str]) -> Location | None:
    """A text that NVRTC was given has no file, and is known by what it defines."""
    own = [Path(each).read_text(errors="replace") for each in files if Path(each).name == Path(file).name]
    texts = (each for each in (*own, *compiled) if each in own or re.search(rf"\b{re.escape(function)}\s*\(", each))
    places = (source_lines.find_line(each.splitlines(), line, files) for each in texts)
    return next(filter(None, places), None) or source_lines.definition(function, files)


def _start(tool: str, folder: Path, stack: ExitStack) -> subprocess.Popen[bytes]:
    # PyTorch's allocator would hide a tensor's ends, and its own kernels are not what is in doubt.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    options = {
        "memcheck": ["--padding", "4096", "--report-api-errors", "no", "--kernel-name-exclude", "kns=2at6native"],
        "racecheck": ["--kernel-name-exclude", "kns=2at6native"],
        "initcheck": ["--check-api-memory-access", "no"],
    }[tool]
    command = [str(program()), "--tool", tool, "--log-file", str(folder / tool), "--show-backtrace", "device", *options]
    command += [sys.executable, "-P", "-m", "kernelscope.engine.sanitized_call", str(folder)]
    output = stack.enter_context((folder / f"{tool}.out").open("wb"))
    process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    stack.callback(_end, process)
    return process


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
    process.wait()


def _why_not(logs: list[str], processes: dict[str, subprocess.Popen[bytes]], folder: Path) -> str:
    if refusal := re.search(r"Error: (?!Race|process didn't)(.*)", "\n".join(logs)):
        return refusal[1].strip()
    failed = (
        folder.joinpath(f"{tool}.out").read_text(errors="replace")
        for tool, each in processes.items()
        if each.returncode
    )
    return next((each.strip().splitlines()[-1] for each in failed if each.strip()), "")
