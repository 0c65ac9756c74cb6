"""Holds the window's state and runs its background work. Nothing here is a widget."""
