"""Explains a failure: cheaper arithmetic, known mistakes, and where the errors lie. A pass runs none of it."""
