"""Judges and explains an output whose bound is sampled."""
