"""The shell is the main window, with its menus, its docks and the frame around the views."""
