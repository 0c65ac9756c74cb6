"""The part of the Findings tab that lists the suspect lines and the fix."""

from html import escape

from kernelscope.gui.widgets.rich_text import coloured_diff, section, with_code
from kernelscope.reporting import wording
from kernelscope.reporting.colours import Theme
from kernelscope.schema.findings import Localisation


def suspects_page(found: Localisation, theme: Theme) -> str:
    rows = []
    for number, each in enumerate(found.suspects):
        colour = theme.verdicts["error" if number else "fail"]
        link = f"<a href='suspect:{number}'>{escape(wording.line_name(each.location))}</a>"
        rows.append(
            f"<tr><td style='color: {colour}'><b>{number + 1}.</b></td><td style='padding-bottom: 5px'>"
            f"{link} &nbsp; <code style='color: {theme.dim}'>{escape(each.location.code)}</code><br>"
            f"{with_code(each.reason)}</td></tr>"
        )
    note = f"<p style='color: {theme.dim}'>{escape(found.note)}</p>" if found.note else ""
    return section("Suspect lines", f"<table cellspacing=2>{''.join(rows)}</table>{note}") if rows else note


def fix_page(found: Localisation, theme: Theme) -> str:
    if not found.fix:
        return ""
    diff = coloured_diff(found.fix.diff.splitlines()[2:], theme)  # The first two lines only name the file.
    proof = f"<p style='margin-top: 0'>{escape(wording.proof(found.fix))}</p>"
    return section("A proven fix", f"<pre style='white-space: pre-wrap; margin: 4px 0'>{diff}</pre>{proof}")
