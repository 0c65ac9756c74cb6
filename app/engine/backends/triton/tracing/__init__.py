"""Runs chosen programs of a launch in the interpreter, on virtual memory, and puts them on a tape."""
