"""A suite's results as JUnit XML."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from kernelscope.reporting import qualifiers
from kernelscope.reporting.records import title
from kernelscope.schema.records import CheckRecord
from kernelscope.schema.rules import Choice
from kernelscope.storage.files import replacing

_ELEMENTS = {"fail": "failure", "unsure": "failure", "error": "error"}  # What is unsure has not passed.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(path: Path, records: Sequence[CheckRecord], choice: Choice) -> None:
    kinds = [_ELEMENTS.get(each.verdict) for each in records]
    counts = {"tests": len(records), "failures": kinds.count("failure"), "errors": kinds.count("error")}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {name: str(count) for name, count in counts.items()}, name="kernelscope")
    for record, kind, name in zip(records, kinds, _names(records), strict=True):
        case = SubElement(suite, "testcase", classname=_text(record.target), name=name)
        if kind:
            details = [record.error or record.summary, *(each.summary for each in record.findings)]
            outcome = SubElement(case, kind, type=record.verdict, message=_text(record.summary))
            outcome.text = _text("\n".join(dict.fromkeys([*details, *record.warnings])))
        elif qualifier := qualifiers.of_record(record, choice).text:
            SubElement(case, "system-out").text = _text(f"It passes {qualifier}.")
    indent(root)
    with replacing(path) as file:
        ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _names(records: Sequence[CheckRecord]) -> list[str]:
    """Returns a name of its own for each record, since CI systems merge tests of one name, even across classes."""
    names, seen = [], Counter[str]()
    for record in records:
        name = _text(f"{record.target} · {title(record)}")
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _text(value: object) -> str:
    return _NOT_IN_XML.sub("?", str(value))
