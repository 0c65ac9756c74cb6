"""A report as text, JSON, a web page, a table or code. It loads neither torch nor Qt."""
