"""Builds the HTML that Qt's text browsers show. All text is escaped on its way in, but for a section's body."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from kernelscope.reporting.colours import Theme
from kernelscope.reporting.wording import CODE_SPAN


def section(title: str, body: str) -> str:
    return f"<p style='margin-top: 8px; margin-bottom: 2px'><b>{escape(title)}</b></p>{body}"


def with_code(text: str) -> str:
    """Sets what stands between backticks as code."""
    return CODE_SPAN.sub(r"<code>\1</code>", escape(text))


def preformatted(text: str) -> str:
    return f"<pre style='white-space: pre-wrap'>{escape(text)}</pre>"


def table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], theme: Theme, tooltips: Mapping[str, str] | None = None
) -> str:
    """Returns a table with dim headings and a dim first column. `tooltips` is keyed by a cell's text."""

    def cell(text: str, dim: bool) -> str:
        tooltip = f' title="{escape(tooltips[text])}"' if tooltips and text in tooltips else ""
        style = f"color: {theme.dim}; white-space: pre" if dim else ""
        return f"<td style='padding-right: 14px'><span style='{style}'{tooltip}>{escape(text)}</span></td>"

    lines = ["".join(cell(text, True) for text in headings)] if headings else []
    lines += ["".join(cell(text, place == 0) for place, text in enumerate(row)) for row in rows]
    return f"<table cellspacing=2>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def coloured_diff(lines: Iterable[str], theme: Theme) -> str:
    """Returns the lines of a unified diff, to go inside a `pre`."""
    colours = {"+": theme.verdicts["pass"], "-": theme.verdicts["fail"]}
    return "\n".join(f"<span style='color: {colours.get(each[:1], theme.dim)}'>{escape(each)}</span>" for each in lines)
