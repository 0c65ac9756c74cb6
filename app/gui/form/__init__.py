"""The user sets up a case in this form."""
