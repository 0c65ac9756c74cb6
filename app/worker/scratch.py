"""The folder in which a window's engines keep its runs."""

import contextlib
import os
import shutil
import tempfile
import time
import uuid
from pathlib import Path
from platform import node

import platformdirs
import psutil


def new_store_folder(for_another: bool = False) -> Path:
    """Also clears away the folders of windows that were killed before they could.

    One that is made for another process has no owner, and is cleared away once that has had time to take it.
    """
    return Path(tempfile.mkdtemp(prefix=f"{'handed' if for_another else os.getpid()}-", dir=_cleared_root()))


def clients_folder(client: str) -> Path:
    """For the runs of a client on another machine. It too has no owner here."""
    folder = _cleared_root() / f"client-{uuid.UUID(client).hex}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _cleared_root() -> Path:
    # Not the temporary folder, which is often memory. By host, since a home folder may be shared.
    root = platformdirs.user_cache_path("kernelscope") / "runs" / node()
    root.mkdir(parents=True, exist_ok=True)
    for folder in root.iterdir():
        owner = folder.name.partition("-")[0]
        with contextlib.suppress(OSError):  # another window may be clearing it too
            if not psutil.pid_exists(int(owner)) if owner.isdigit() else time.time() - folder.stat().st_mtime > 3600:
                shutil.rmtree(folder)
    return root
