"""What an op draws a sweep's cases from: choices that can be shrunk, and patterns of data."""
