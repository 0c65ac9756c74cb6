"""The Tolerance tab, and the bar above the tabs, choose the rule that judges a run."""
