"""Judges Elementwise."""
