"""Each view is a tab with a folder or a module of its own. Suite and Tests are in the bottom dock."""
