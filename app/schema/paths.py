"""Paths that may be another system's, as those in a saved run or from a remote client are."""

import re
from pathlib import PurePath, PureWindowsPath


def is_of_windows(path: str) -> bool:
    """Says whether it starts with a drive or a network share."""
    return bool(re.match(r"[A-Za-z]:[\\/]|\\\\", path))


def is_on_network(path: str) -> bool:
    """Windows logs in to a share's host when it is asked about a file there, and a saved run may name any."""
    return bool(re.match(r"[\\/]{2}", path))


def pure(path: str) -> PurePath:
    return PureWindowsPath(path) if is_of_windows(path) else PurePath(path)
