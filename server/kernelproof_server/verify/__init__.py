"""Holds an output to the reference, and explains a failure. docs/verify.md describes the method."""

from .verdict import Judgement, judge

__all__ = ["Judgement", "judge"]
