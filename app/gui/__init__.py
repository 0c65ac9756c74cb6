"""The window. It draws what the engine sends, and loads no torch."""
