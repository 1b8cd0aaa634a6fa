"""Judges Pool."""
