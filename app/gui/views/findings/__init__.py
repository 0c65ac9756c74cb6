"""The Findings tab."""
