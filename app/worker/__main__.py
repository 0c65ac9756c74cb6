"""The engine process: `python -P -m kernelscope.worker [STORE_FOLDER]`, speaking on standard input and output."""

import ctypes
import faulthandler
import os
import signal
import sys
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def main() -> None:
    # The pipes move to private descriptors, so that nothing a kernel prints or reads can touch them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "linux":  # dies with its client even while stuck in code that never releases the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable(all_threads=True)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1, all_threads=True, chain=True)  # writes the stacks, and then dies of it
    os.environ.pop("TRITON_INTERPRET", None)  # the engine decides, by whether it has a GPU
    store_folder = Path(sys.argv.pop()) if len(sys.argv) > 1 else None

    from kernelscope.engine.sources.built_in import built_in
    from kernelscope.worker.server import Server

    built_in()
    # Python checks cached bytecode to the second, so a quick edit of a user's module could be missed.
    sys.dont_write_bytecode = True
    Server(requests, replies, store_folder).serve(on_hangup=lambda: os._exit(0))


main()
