"""A run for someone else: as a file, a web page, Markdown or CSV. Neither torch nor Qt."""
