"""Frozen plain data that every part shares. It loads neither torch nor Qt."""
