"""Catches the failing assertions of unmodified tests and scripts, and runs each test again to explain them."""
