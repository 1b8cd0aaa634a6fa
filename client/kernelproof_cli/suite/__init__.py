"""The problems that `check` runs when it is given none."""

from kernelproof._problem import Problem

from . import awkward, composable_kernel


def built_in_suite() -> list[Problem]:
    return [*composable_kernel.problems(), *awkward.problems()]
