"""Holds what Conv and Pool share: a window that slides over the input."""
