"""Turns an array of colours into a Qt image."""

import numpy as np
from numpy.typing import NDArray
from PySide6.QtGui import QImage


def rgb_image(colours: NDArray[np.uint8]) -> QImage:
    height, width, channels = colours.shape  # The stride of a single row can be anything.
    return QImage(colours.tobytes(), width, height, width * channels, QImage.Format.Format_RGB888).copy()
