"""Tells what a low-bit format must lose from what a kernel adds, against a reference that does not quantise."""
