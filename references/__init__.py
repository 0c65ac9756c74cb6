"""Each built-in op's contract. Every module here that defines an Op is listed."""
