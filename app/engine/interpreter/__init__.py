"""Triton's interpreter, mended so that it computes what a GPU would."""
