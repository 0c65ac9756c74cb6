"""The main window and its parts: the menus, the docks, and the frame around the views."""
