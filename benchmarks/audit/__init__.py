"""Measures audits of whole models: what they cover, what they cost, and whether they find a planted fault."""
