"""The form in which the user sets up a case."""
