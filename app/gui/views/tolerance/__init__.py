"""The Tolerance tab, and the tolerance bar above the tabs."""
