"""What both ends of a remote connection agree on, beyond the protocol."""

import zlib
from functools import cache

import msgspec

from kernelscope.schema.version import VERSION
from kernelscope.worker.protocol import Reply, Request

GREETING = b"kernelscope-worker "
SILENCE = 20.0  # seconds without a sign of life before the other end is given up
BEATS = 10  # signs of life in that time
ENDING = -1  # the id under which the worker says how its engine died


@cache
def edition() -> str:
    """Returns the version, and a checksum of the messages' fields, which may change while the version does not."""
    _, kinds = msgspec.json.schema_components([Request, Reply])
    fields = sorted((name, list(kind.get("properties", ()))) for name, kind in kinds.items())
    return f"{VERSION}+{zlib.crc32(msgspec.json.encode(fields)):08x}"
