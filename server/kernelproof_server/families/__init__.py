"""Describes what an op's output is expected to be: a map, a sum or a selection."""
