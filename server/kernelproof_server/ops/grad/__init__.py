"""Judges ConvTranspose, and the gradients of it, of Conv and of Pool."""
