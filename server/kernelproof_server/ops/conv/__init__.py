"""Judges Conv."""
