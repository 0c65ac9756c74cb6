"""Rewrites the files that follow from the code. A test fails while one is out of date."""

import json
from pathlib import Path

import msgspec

from kernelscope.engine.loading.built_in import catalog
from kernelscope.schema.records import json_schema

ROOT = Path(__file__).parents[1]

# The window lists these while the engine starts. With one op a line, a change to one is a change to one line.
ops = b",\n".join(msgspec.json.encode(op) for op in catalog().ops)
(ROOT / "resources" / "catalog.json").write_bytes(b'{"ops":[\n' + ops + b"\n]}\n")
(ROOT / "docs" / "json-schema.json").write_text(json.dumps(json_schema(), indent=2) + "\n")
