"""Writes a report in the form that a file's name asks for."""

from pathlib import Path

from kernelscope.reporting.changes import Result
from kernelscope.reporting.tables import as_csv, as_markdown
from kernelscope.schema.errors import usage_error
from kernelscope.schema.report import Report
from kernelscope.storage.files import write_text
from kernelscope.worker.client import Querier

SUFFIXES = (".html", ".htm", ".md", ".csv")


def check_name(path: str | Path) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise usage_error(f"{path} must end in .html, .md or .csv, which says what is to be written.")
    return suffix


def export(
    query: Querier, path: str | Path, report: Report, notes: str, before: Result | None, candidate: str | None
) -> None:
    match check_name(path):
        case ".csv":
            write_text(path, "\N{BYTE ORDER MARK}" + as_csv(report))  # Without it, Excel does not read UTF-8.
        case ".md":
            write_text(path, as_markdown(report, notes, before, candidate))
        case _:
            from kernelscope.reporting.page import as_html

            write_text(path, as_html(query, report, notes, before, candidate))
