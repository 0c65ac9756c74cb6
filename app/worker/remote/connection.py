"""The client's end of a worker that a launch command has started."""

import collections
import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Callable

from kernelscope.schema.errors import ErrorInfo, usage_error
from kernelscope.schema.saved import Piece
from kernelscope.worker import process_groups, protocol
from kernelscope.worker.connection import Connection, OnProgress, PendingRequest
from kernelscope.worker.process import DUMP_SECONDS
from kernelscope.worker.protocol import Beat, FilePart, Job, Kill, Log, Reply, Request, Start
from kernelscope.worker.remote import link
from kernelscope.worker.remote.file_sync import files_of
from kernelscope.worker.remote.launch_errors import why_no_start
from kernelscope.worker.remote.registry import Worker

_PART = 2**18
_LONGEST_LINE = 4096
_PROMPT_SECONDS = 30.0  # after a login has printed something. A scheduler's queue may take any time, but prints nothing


class RemoteEngine(Connection):
    def __init__(self, worker: Worker, start: Start, on_log: Callable[[str], None]) -> None:
        super().__init__()
        self._name, self._start, self._on_log = worker.name, start, on_log
        self._errors: collections.deque[str] = collections.deque(maxlen=50)
        self._printed: collections.deque[str] = collections.deque(maxlen=50)
        self._sent: dict[str, tuple[int, int]] = {}
        self._heard: float | None = None
        self._greeted = threading.Event()
        self._error: ErrorInfo | None = None
        pipe, words = subprocess.PIPE, worker.words()
        try:
            self._process = process_groups.start(words, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise usage_error(f"{worker.name} cannot be started: {words[0]}: {error.strerror}.") from None
        assert self._process.stdin
        self._requests = self._process.stdin
        self._logger = threading.Thread(target=self._read_errors, daemon=True)
        self._logger.start()
        self._send(protocol.HELLO, start)
        for work in (self._live, self._beat, self._watch):
            threading.Thread(target=work, daemon=True).start()

    @property
    def pid(self) -> int:
        """Returns the process id of the launch command."""
        return self._process.pid

    def ask(
        self,
        request: Request,
        on_progress: OnProgress = lambda _: None,
        on_piece: Callable[[Piece], None] = lambda _: None,
    ) -> PendingRequest:
        if isinstance(request, Job) and request.case:
            self._send_files(files_of(request.case))
        return super().ask(request, on_progress, on_piece)

    def kill(self, dump_stack: bool = False, for_good: bool = False) -> None:
        if self._greeted.is_set() and self.alive:
            # On a thread of its own, since a pipe that leads nowhere blocks.
            threading.Thread(target=self._tell, args=[Kill(dump_stack, for_good)], daemon=True).start()
            self.ended.wait(DUMP_SECONDS + 2 if dump_stack else 1.5)
        self._hang_up()
        self.ended.wait(5)

    def _tell(self, request: Request) -> None:
        with self._lock:
            self._send(protocol.HELLO, request)

    def _hang_up(self) -> None:
        """Ends the launch command, gently at first, so that a scheduler's client can give its allocation back."""
        for gently in (True, False):
            if self._process.poll() is None:
                process_groups.end(self._process, gently)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(2)

    def _send_files(self, files: list[str]) -> None:
        for gone in [file for file in self._sent if not os.path.exists(file)]:
            self._tell(FilePart(gone, 0, None))
            del self._sent[gone]
        for file in files:
            try:
                with open(file, "rb") as source:
                    state = os.fstat(source.fileno())
                    if self._sent.get(file) != (stamp := (state.st_mtime_ns, state.st_size)):
                        for offset in range(0, max(1, state.st_size), _PART):
                            self._tell(FilePart(file, offset, source.read(_PART)))
                        self._sent[file] = stamp
            except OSError as error:
                raise usage_error(f"{file} cannot be sent to {self._name}: {error.strerror}.") from None

    def _live(self) -> None:
        assert self._process.stdout
        with self._process.stdout as replies:
            while (line := replies.readline(_LONGEST_LINE)) and not line.startswith(link.GREETING):
                if text := line.decode(errors="replace").strip():
                    self._printed.append(text)
                    self._heard = time.monotonic()
            theirs = line.removeprefix(link.GREETING).decode(errors="replace").strip()
            if line and theirs != link.edition():
                versions = f"has Kernelscope {theirs}, and this is {link.edition()}"
                self._error = self._lost(f"{self._name} {versions}. Install the same version on both.")
                self._hang_up()
            elif line:
                self._heard = time.monotonic()
                self._greeted.set()
                if self._printed:
                    self._on_log(f"The login on {self._name} printed a banner, which was skipped: {self._printed[0]}")
            self._listen(replies if self._greeted.is_set() else None, self._explain_ending)
        with contextlib.suppress(OSError):
            self._requests.close()

    def _receive(self, message_id: int, body: Reply) -> None:
        self._heard = time.monotonic()
        if isinstance(body, Log):
            self._on_log(body.line)
        elif message_id == link.ENDING and isinstance(body, ErrorInfo):
            self._error = body
        elif not isinstance(body, Beat):
            super()._receive(message_id, body)

    def _explain_ending(self, garbled: str | None) -> ErrorInfo:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if garbled else 1)
        self._hang_up()
        self._logger.join(1)
        if self._error:
            return self._error
        if not self._greeted.is_set():
            return self._no_start(self._process.returncode)
        why = f"it sent something that is no message: {garbled}" if garbled else next(reversed(self._errors), "")
        return self._lost(f"The connection to {self._name} was lost" + (f" ({why})." if why else "."))

    def _no_start(self, status: int | None) -> ErrorInfo:
        return self._lost(f"{self._name} did not start: {why_no_start([*self._errors], [*self._printed], status)}")

    def _lost(self, message: str) -> ErrorInfo:
        return ErrorInfo("connection", message, details="\n".join([*self._printed, *self._errors]), fatal=True)

    def _beat(self) -> None:
        while not self.ended.wait(self._start.silence / link.BEATS):
            if self._greeted.is_set():
                self._tell(Beat())

    def _watch(self) -> None:
        while not self.ended.wait(0.5):
            patience = self._start.silence if self._greeted.is_set() else _PROMPT_SECONDS
            if self._heard and time.monotonic() - self._heard > patience:
                silent = self._lost(f"The connection to {self._name} was lost: it has been silent for {patience:g} s.")
                self._error = silent if self._greeted.is_set() else self._no_start(None)
                self._hang_up()
                return

    def _read_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while data := stream.readline(_LONGEST_LINE):
                if line := data.decode(errors="replace").strip():
                    self._errors.append(line)
                    self._on_log(f"{self._name}: {line}")
