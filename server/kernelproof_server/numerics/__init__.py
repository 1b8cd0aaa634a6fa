"""Models formats, intervals and rounding errors. The GPU reference traces this code, so it stays elementwise."""
