"""Writes a report in the form that a file's name asks for."""

from pathlib import Path

from kernelscope.model.changes import Result
from kernelscope.model.faults import refusal
from kernelscope.model.files import write_text
from kernelscope.model.report import Report
from kernelscope.sharing.tables import as_csv, as_markdown
from kernelscope.worker.client import Looker

SUFFIXES = (".html", ".htm", ".md", ".csv")


def check_name(path: str | Path) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise refusal(f"{path} must end in .html, .md or .csv, which says what is to be written.")
    return suffix


def export(
    look: Looker, path: str | Path, report: Report, notes: str, before: Result | None, candidate: str | None
) -> None:
    match check_name(path):
        case ".csv":
            write_text(path, as_csv(report))
        case ".md":
            write_text(path, as_markdown(report, notes, before, candidate))
        case _:
            from kernelscope.sharing.page import as_html  # with Jinja2 and Pillow, which the window's start can spare

            write_text(path, as_html(look, report, notes, before, candidate))
