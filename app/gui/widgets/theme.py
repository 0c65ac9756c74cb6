"""Gives the application its light or dark palette."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

from kernelscope.reporting.colours import DARK, LIGHT, Theme

THEMES = ("system", "light", "dark")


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
        (theme.verdicts["fail"], (role.BrightText,)),  # Errors in the user's input have this role.
    ):
        for each in roles:
            palette.setColor(each, QColor(colour))
    faded = QColor(theme.dim)
    faded.setAlphaF(0.6)
    for each in (role.Text, role.WindowText, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, faded)
    for each in (role.Highlight, role.Accent):
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(theme.window))
    application.setPalette(palette)
    if dark:
        # Fusion shades a slider's track and a check box's outline from these roles, which are too dark to see.
        palette.setColor(role.Button, QColor(theme.dim).darker(140))
        palette.setColor(QPalette.ColorGroup.Disabled, role.Button, QColor(theme.dim).darker(240))
        palette.setColor(role.Window, QColor(theme.dim))
    for widget_class in ("QSlider", "QCheckBox"):
        application.setPalette(palette, widget_class)  # type: ignore[arg-type]
    return theme
