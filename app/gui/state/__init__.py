"""The window's state and its background work. Nothing here is a widget."""
