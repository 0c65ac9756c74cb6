"""The window draws what the engine sends, and loads no torch."""
