"""Encodes plain data whose text may not be Unicode, as a file name in another encoding is not."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace


def as_json(value: object) -> bytes:
    """Returns strict JSON, in which a number that is not finite is null."""
    return _encoded(msgspec.json.encode, value)


def as_msgpack(value: object) -> bytes:
    return _encoded(msgspec.msgpack.encode, value)


def escaped(text: str) -> str:
    """Returns the text with an escape in place of each character that UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Returns a copy of plain data in which every string is changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Struct):
        return replace(value, **{name: map_text(each, change) for name, each in asdict(value).items()})
    if isinstance(value, dict):
        return {map_text(key, change): map_text(each, change) for key, each in value.items()}
    if isinstance(value, tuple | list):
        items = [map_text(each, change) for each in value]
        return getattr(value, "_make", type(value))(items)
    return value


def _encoded(encode: Callable[[object], bytes], value: object) -> bytes:
    try:
        return encode(value)
    except UnicodeEncodeError:
        return encode(map_text(value, escaped))
