"""The Heatmap tab shows where a result is wrong."""
