"""Judges a sum of products whose operands or output are quantised."""
