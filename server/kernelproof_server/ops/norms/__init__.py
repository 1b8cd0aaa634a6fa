"""LayerNorm and RMSNorm, which is the same formula without the mean."""
