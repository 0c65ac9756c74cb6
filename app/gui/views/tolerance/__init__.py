"""The Tolerance tab, and the bar beneath the tabs, choose the rule that judges a run."""
