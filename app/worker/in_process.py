"""An engine on a thread of this process, so that a debugger can stop inside a kernel. Nothing isolates a crash."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from kernelscope.model.faults import Fault
from kernelscope.worker.connection import Connection


class EngineThread(Connection):
    def __init__(self, cpu_only: bool, store_folder: Path | None, on_log: Callable[[str], None]) -> None:
        super().__init__()
        if cpu_only:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        from kernelscope.worker.server import Server

        (request_out, request_in), (reply_out, reply_in) = os.pipe(), os.pipe()
        self._requests = os.fdopen(request_in, "wb")

        def serve() -> None:
            with os.fdopen(request_out, "rb") as requests, os.fdopen(reply_in, "wb") as replies:
                Server(requests, replies, store_folder).serve()

        def listen() -> None:
            with os.fdopen(reply_out, "rb") as replies:
                self._listen(replies, lambda _: Fault("crash", "ended.", fatal=True))

        self._threads = [threading.Thread(target=work, daemon=True) for work in (serve, listen)]
        for thread in self._threads:
            thread.start()

    def kill(self, dump_stack: bool = False, for_good: bool = False) -> None:
        """A thread cannot be killed; it ends once it is idle."""
        self._requests.close()
        for thread in self._threads:
            thread.join(timeout=1)
