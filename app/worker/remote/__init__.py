"""Engines on other machines, behind the user's own ssh or any other launch command."""
