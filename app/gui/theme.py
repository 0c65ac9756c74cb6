"""The light and the dark colours, for widgets and plots alike."""

from dataclasses import dataclass

import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

from kernelscope.model.report import Verdict

THEMES = ("system", "light", "dark")


@dataclass(frozen=True)
class Theme:
    window: str
    base: str
    text: str
    dim: str
    accent: str
    verdicts: dict[Verdict, str]
    calm: tuple[str, ...]  # from no error up to the limit
    curves: tuple[str, ...]


LIGHT = Theme(
    window="#eff1f4",
    base="#ffffff",
    text="#1b1f27",
    dim="#5b6472",
    accent="#2563c9",
    verdicts={"pass": "#17753a", "fail": "#c1221f", "error": "#9a5200", "unsure": "#6b4fbb"},
    calm=("#ecf1f8", "#c6d7ea", "#7fa6d1"),
    curves=("#2563c9", "#c76a00", "#0d8a72", "#8a4fc7"),
)
DARK = Theme(
    window="#23272f",
    base="#171a20",
    text="#e4e7ec",
    dim="#9aa3b1",
    accent="#5b9bf5",
    verdicts={"pass": "#5fd08a", "fail": "#ff7b72", "error": "#f0b04a", "unsure": "#b9a3f5"},
    calm=("#1d232d", "#263d5a", "#41699b"),
    curves=("#6aa7ff", "#ffab4a", "#45d6b5", "#c79bff"),
)


def apply(name: str) -> Theme:
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    dark = name == "dark" or (name == "system" and application.styleHints().colorScheme() == Qt.ColorScheme.Dark)
    theme = DARK if dark else LIGHT
    palette = QPalette(QColor(theme.window), QColor(theme.window))
    role = QPalette.ColorRole
    for colour, roles in (
        (theme.base, (role.Base, role.HighlightedText, role.ToolTipBase)),
        (theme.window, (role.AlternateBase,)),
        (theme.text, (role.Text, role.WindowText, role.ButtonText, role.ToolTipText)),
        (theme.dim, (role.PlaceholderText,)),
        (theme.accent, (role.Highlight, role.Link, role.Accent)),
        (theme.verdicts["fail"], (role.BrightText,)),  # what complaints about input are written in
    ):
        for each in roles:
            palette.setColor(each, QColor(colour))
    faded = QColor(theme.dim)
    faded.setAlphaF(0.6)
    for each in (role.Text, role.WindowText, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, faded)
    application.setPalette(palette)
    return theme


def style_plot(plot: pg.PlotItem, theme: Theme) -> None:
    for side in ("left", "bottom", "right", "top"):
        plot.getAxis(side).setPen(theme.dim)
        plot.getAxis(side).setTextPen(theme.text)
