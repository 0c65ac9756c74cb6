"""The tolerance controls, and the Tolerance tab."""
