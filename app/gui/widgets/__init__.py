"""The shell, the form and the views share these widgets and drawing helpers."""
