"""Which program, and which line, stored each element. Only the interpreter can tell."""
