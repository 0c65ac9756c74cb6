"""The Tests tab lists failing assertions. It is in the bottom dock, and so is not in the registry."""
