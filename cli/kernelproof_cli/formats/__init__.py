"""Reads problems as people already have them: MIOpenDriver, ckProfiler and benchdnn lines, and our own JSON."""

from .loading import Loaded, load_problems

__all__ = ["Loaded", "load_problems"]
