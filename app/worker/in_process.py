"""An engine on a thread of this process, so that a debugger can stop inside a kernel. Nothing isolates a crash."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from kernelscope.schema.errors import ErrorInfo
from kernelscope.worker.connection import Connection


class EngineThread(Connection):
    def __init__(self, cpu_only: bool, run_folder: Path | None, on_log: Callable[[str], None]) -> None:
        super().__init__()
        if cpu_only:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        from kernelscope.worker.server import Server

        (request_out, request_in), (reply_out, reply_in) = os.pipe(), os.pipe()
        self._requests = os.fdopen(request_in, "wb")

        def serve() -> None:
            with os.fdopen(request_out, "rb") as requests, os.fdopen(reply_in, "wb") as replies:
                Server(requests, replies, run_folder, replaceable=False).serve()

        def listen() -> None:
            with os.fdopen(reply_out, "rb") as replies:
                self._listen(replies, lambda _: ErrorInfo("crash", "ended.", fatal=True))

        self._threads = [threading.Thread(target=work, daemon=True) for work in (serve, listen)]
        for thread in self._threads:
            thread.start()

    def kill(self, dump_stack: bool = False, for_good: bool = False) -> None:
        """Lets the engine end once it is idle, since a thread cannot be killed."""
        self._requests.close()
        for thread in self._threads:
            thread.join(timeout=1)
