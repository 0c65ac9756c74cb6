"""The Drift tab shows how an error grows."""
