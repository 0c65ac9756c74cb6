"""Says why an engine died, from its exit status and the stacks that Python wrote as it went."""

import os
import re
import signal

from kernelscope.schema.errors import ErrorInfo
from kernelscope.tracebacks import users_line

_FRAME = re.compile(r'  File "(.+)", line (\d+) in ')
_DUMP = re.compile(
    rf"Fatal Python error|Windows fatal exception|(Current t|T)hread 0x|Extension modules:|{_FRAME.pattern}"
)
_CAUSES = {
    "SIGSEGV": "crashed with a segmentation fault: it touched memory that is not its own",
    "SIGBUS": "crashed with a bus error: it touched memory that is not its own",
    "SIGABRT": "aborted the process; a write out of bounds that corrupts the heap ends this way",
    "SIGKILL": "was killed from outside; the system does that when memory runs out",
}
# Windows has no such signals. A process ends with the code of its exception, and an abort with the last of these.
_WINDOWS_CAUSES = {
    0xC0000005: "crashed with an access violation: it touched memory that is not its own",
    0xC00000FD: "crashed with a stack overflow",
    0xC0000374: "corrupted the heap, as a write out of bounds does",
    0xC0000409: "aborted the process",
}
_FIRST_WINDOWS_ERROR = 0xC0000000


def is_stack_dump(line: str) -> bool:
    return bool(_DUMP.match(line))


def explain_death(status: int, log: list[str]) -> ErrorInfo:
    """Returns why an engine died. The message lacks its subject, which the caller knows."""
    if status < 0:
        name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
        message = f"{_CAUSES.get(name, 'crashed')} ({name})."
    elif status >= _FIRST_WINDOWS_ERROR:
        message = f"{_WINDOWS_CAUSES.get(status, 'crashed')} (0x{status:X})."
    else:
        message = f"ended the process, with status {status}."
    frames = [(_unescape(match[1]), int(match[2])) for line in log if (match := _FRAME.match(line))]
    printed = [line for line in log if line and not is_stack_dump(line)]
    return ErrorInfo("crash", message, users_line(frames), "\n".join(printed[-20:]), fatal=True)


def _unescape(path: str) -> str:
    """Restores a path from the dump, which writes every character outside ASCII as an escape."""
    if os.path.exists(path):  # It leaves backslashes as they are, so a folder on Windows may look like an escape.
        return path
    return re.sub(r"\\(x[89a-f][0-9a-f]|u[0-9a-f]{4}|U[0-9a-f]{8})", lambda match: chr(int(match[1][1:], 16)), path)
