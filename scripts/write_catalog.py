"""Refreshes the descriptions that the window lists while the engine is still starting."""

from pathlib import Path

import msgspec

from kernelscope.engine.loading.built_in import catalog

# One op a line, so that a change to one is a change to one line.
ops = b",\n".join(msgspec.json.encode(op) for op in catalog().ops)
(Path(__file__).parents[1] / "resources" / "catalog.json").write_bytes(b'{"ops":[\n' + ops + b"\n]}\n")
