"""Judges Matmul."""
