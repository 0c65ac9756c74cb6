"""Builds the page that stands in for the views when a run ends in an error."""

from kernelscope.gui.widgets.rich_text import preformatted, section
from kernelscope.reporting.colours import Theme
from kernelscope.schema.errors import ErrorInfo


def error_page(error: ErrorInfo, theme: Theme) -> str:
    page = ""
    if where := error.location:
        page += section(f"{where.file}, line {where.line}", preformatted(where.code))
    if error.details:
        title = "What it printed last" if error.kind in ("crash", "timeout", "connection") else "Traceback"
        page += section(title, preformatted(error.details))
    after = "A new engine has taken over. " if error.fatal and error.kind != "connection" else ""
    return f"{page}<p style='color: {theme.dim}'>{after}Earlier runs are still in the list of runs.</p>"
