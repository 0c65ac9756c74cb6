"""The folders in which engines keep runs and builds."""

import contextlib
import getpass
import os
import shutil
import tempfile
import time
import uuid
from pathlib import Path
from platform import node

import platformdirs
import psutil

from kernelscope.schema.errors import usage_error

_UNOWNED_SECONDS = 3600  # for which a folder with no owning process is kept after its last use


def writable(preferred: Path, purpose: str) -> Path:
    """Returns the folder, made if need be, or one among the temporary files if it cannot be written."""
    try:
        return _made(preferred)
    except OSError:
        pass
    try:
        private = _made(Path(tempfile.gettempdir(), f"kernelscope-{getpass.getuser()}"), mode=0o700)
        # Anyone may have made a folder of that name, and builds in it are loaded as code.
        if hasattr(os, "getuid") and private.lstat().st_uid != os.getuid():
            raise PermissionError(0, f"{private} belongs to another user")
        return _made(private / purpose)
    except OSError as error:
        message = f"Neither {preferred} nor a temporary folder can be written ({error.strerror})."
        raise usage_error(f"{message} Set TMPDIR to a folder that can.") from None


def new_run_folder(for_another: bool = False) -> Path:
    """Makes a folder for this process's runs, or one with no owner that another process is to take them from."""
    return Path(tempfile.mkdtemp(prefix=f"{'handed' if for_another else os.getpid()}-", dir=_cleared_root()))


def clients_folder(client: str) -> Path:
    """Returns the folder for the runs of a client on another machine. No process here owns it."""
    folder = _cleared_root() / f"client-{uuid.UUID(client).hex}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def is_owned_by(folder: Path, pid: int) -> bool:
    """Says whether `new_run_folder` made this folder in that process."""
    return folder.name.startswith(f"{pid}-")


def remove_if_abandoned(folder: Path) -> None:
    """Removes a folder of runs whose owner was killed before it could."""
    owner = folder.name.partition("-")[0]
    with contextlib.suppress(OSError):  # Another process may be removing it too.
        if _has_ended(int(owner)) if owner.isdigit() else time.time() - folder.stat().st_mtime > _UNOWNED_SECONDS:
            shutil.rmtree(folder)


def _has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _made(folder: Path, mode: int = 0o777) -> Path:
    folder.mkdir(mode, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder


def _cleared_root() -> Path:
    # The temporary folder is often memory, so it comes second. Hosts are kept apart, since they may share a home.
    root = writable(platformdirs.user_cache_path("kernelscope") / "runs" / node(), "runs")
    for folder in root.iterdir():
        remove_if_abandoned(folder)
    return root
