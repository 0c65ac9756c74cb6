"""The views: each is a tab, in a folder or a module of its own."""
