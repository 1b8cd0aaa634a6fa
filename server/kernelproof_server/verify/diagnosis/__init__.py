"""Explains a failure. Nothing here runs for an output that passes, and nothing here can make one pass."""
