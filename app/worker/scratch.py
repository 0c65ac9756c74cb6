"""The folder in which a window's engines keep its runs."""

import os
import shutil
import tempfile
from pathlib import Path
from platform import node

import platformdirs
import psutil


def new_store_folder() -> Path:
    """Also clears away the folders of windows that were killed before they could."""
    # Not the temporary folder, which is often memory. By host, since a home folder may be shared.
    root = platformdirs.user_cache_path("kernelscope") / "runs" / node()
    root.mkdir(parents=True, exist_ok=True)
    for folder in root.iterdir():
        owner = folder.name.partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=root))
