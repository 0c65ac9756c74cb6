"""Moves a run's tensors into and out of .ksrun files: for the user, and for the engine's own cache."""
