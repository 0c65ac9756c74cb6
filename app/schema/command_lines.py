"""Command lines as the user of this system types them."""

import re
import shlex
import sys
from collections.abc import Iterable

_PLAIN_ON_WINDOWS = re.compile(r"[\w\\/:.=+-]+")


def split(command: str) -> list[str]:
    """Returns the words of a command, or raises a ValueError. On Windows a backslash is part of a path."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""
    return list(lexer)


def quote(word: str) -> str:
    """On Windows it uses double quotes, the only kind that both cmd and PowerShell read."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    # Backslashes are escapes only before a quote, and the closing one counts too.
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2", word).replace('"', r"\"") + '"'


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))
