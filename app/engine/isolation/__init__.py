"""Keeps what the user's code does to the process from reaching other code: flags, settings and monkeypatches."""
