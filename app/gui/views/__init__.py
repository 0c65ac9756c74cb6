"""Each view is a tab, and has a folder or a module of its own."""
