"""The heatmap tab."""
