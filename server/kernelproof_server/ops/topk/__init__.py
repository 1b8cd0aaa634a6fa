"""Judges TopK."""
