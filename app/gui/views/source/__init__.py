"""The Source tab shows the code that ran."""
