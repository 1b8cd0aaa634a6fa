"""The float64 reference: plain NumPy and SciPy, computed a tile or a few chosen elements at a time."""
