"""The engine process: `python -P -m kernelscope.worker [RUN_FOLDER]`, speaking on standard input and output."""

import faulthandler
import gc
import os
import signal
import sys
from pathlib import Path


def main() -> None:
    run_folder = Path(sys.argv.pop()) if len(sys.argv) > 1 else None
    if sys.platform == "linux":
        from kernelscope.worker import reaper

        reaper.start(run_folder)
    # The pipes move to private descriptors, so that nothing a kernel prints or reads can touch them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(all_threads=True)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1, all_threads=True, chain=True)  # It writes the stacks, and then dies.
    os.environ.pop("TRITON_INTERPRET", None)  # The engine decides, by whether it has a GPU.

    gc.disable()  # What is imported here lives as long as the process, so no collection need walk it.
    from kernelscope.engine.loading.built_in import built_in
    from kernelscope.worker.server import Server

    built_in()
    gc.freeze()
    gc.enable()
    # Python checks cached bytecode to the second, so a quick edit of a user's module could be missed.
    sys.dont_write_bytecode = True
    Server(requests, replies, run_folder, replaceable=True).serve(on_hangup=lambda: os._exit(0))


main()
