"""Marks for some of a test's parameters."""

import pytest


def slowly(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
