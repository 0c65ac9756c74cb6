"""Runs a command, and delays all that goes to it and comes from it. Usage: relay.py ROUND_TRIP_MS COMMAND..."""

import os
import queue
import subprocess
import sys
import threading
import time


def carry(source, sink, delay):
    held = queue.SimpleQueue()

    def take():
        while data := os.read(source.fileno(), 2**16):
            held.put((time.monotonic() + delay, data))
        held.put((0, b""))

    threading.Thread(target=take, daemon=True).start()
    while (item := held.get())[1]:
        time.sleep(max(0, item[0] - time.monotonic()))
        sink.write(item[1])
        sink.flush()
    sink.close()


if __name__ == "__main__":
    each_way, child = float(sys.argv[1]) / 2000, subprocess.Popen(sys.argv[2:], stdin=-1, stdout=-1)
    threading.Thread(target=carry, args=[sys.stdin.buffer, child.stdin, each_way], daemon=True).start()
    carry(child.stdout, sys.stdout.buffer, each_way)
    os._exit(child.wait())
