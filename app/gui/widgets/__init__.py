"""Widgets and drawing helpers that the shell, the form and the views share."""
