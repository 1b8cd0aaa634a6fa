"""Sees each call that PyTorch dispatches, lets it run, and has it judged."""

from .auditor import Auditor

__all__ = ["Auditor"]
