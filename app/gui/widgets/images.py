"""Turns arrays of colours into Qt images and icons."""

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QSize
from PySide6.QtGui import QIcon, QImage, QPixmap

from kernelscope.reporting.colours import ColourScale, Theme
from kernelscope.schema.arrays import shrink
from kernelscope.schema.report import Check


def rgb_image(colours: NDArray[np.uint8]) -> QImage:
    height, width, channels = colours.shape  # The stride of a single row can be anything.
    return QImage(colours.tobytes(), width, height, width * channels, QImage.Format.Format_RGB888).copy()


def overview_icon(check: Check, size: QSize, theme: Theme) -> QIcon:
    """Returns a small map of an output's error over its limit."""
    # Scaling the picture down would drop a lone mismatch.
    values = shrink(check.overview.numpy(), size.height(), size.width())
    image = rgb_image(ColourScale("ratio", True, 1.0, theme).fitted_to(values).colours(values))
    icon = QIcon(picture := QPixmap.fromImage(image.scaled(size)))
    icon.addPixmap(picture, QIcon.Mode.Selected)  # Qt would otherwise tint it, and change its meaning.
    return icon
