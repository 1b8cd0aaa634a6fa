"""Holds an output to its expectation: the scan, the recheck, the sampled tests and the statistics."""
