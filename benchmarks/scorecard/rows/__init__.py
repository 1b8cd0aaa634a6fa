"""Scores the verdicts on Reduce, Softmax, the norms and Attention."""
