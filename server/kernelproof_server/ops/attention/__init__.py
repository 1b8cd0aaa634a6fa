"""Scaled dot-product attention, and its log-sum-exp."""
