"""Reduce: sums, extremes and their places, over any axes."""
