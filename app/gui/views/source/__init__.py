"""The Source tab."""
