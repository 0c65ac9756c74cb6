"""Hooks that make Triton's interpreter compute what a GPU would, and check each access."""
