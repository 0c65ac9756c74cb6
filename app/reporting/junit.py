"""A suite's results as JUnit XML."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from kernelscope.reporting.records import title
from kernelscope.schema.records import CheckRecord
from kernelscope.storage.files import replacing

_ELEMENTS = {"fail": "failure", "unsure": "failure", "error": "error"}  # What is unsure has not passed.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(path: Path, records: Sequence[CheckRecord]) -> None:
    kinds = [_ELEMENTS.get(each.verdict) for each in records]
    counts = {"tests": len(records), "failures": kinds.count("failure"), "errors": kinds.count("error")}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {name: str(count) for name, count in counts.items()}, name="kernelscope")
    for record, kind in zip(records, kinds, strict=True):
        case = SubElement(suite, "testcase", classname=_text(record.target), name=_text(title(record)))
        if kind:
            details = [record.error or record.summary, *(each.summary for each in record.findings)]
            outcome = SubElement(case, kind, type=record.verdict, message=_text(record.summary))
            outcome.text = _text("\n".join(dict.fromkeys([*details, *record.warnings])))
    indent(root)
    with replacing(path) as file:
        ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _text(value: object) -> str:
    return _NOT_IN_XML.sub("?", str(value))
