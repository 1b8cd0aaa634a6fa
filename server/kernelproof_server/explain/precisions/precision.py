"""Defines the questions that are put to each kind of cheaper arithmetic."""

from dataclasses import dataclass
from typing import ClassVar

from kernelproof._report import Finding

from ...compare.causes import Cause
from ...numerics.arithmetic import Arithmetic
from ..failure import Failure


@dataclass(frozen=True, eq=False)
class Precision:
    """Looks for one `allow` kind in one failure. Each cause has the arithmetic that would pass the output."""

    kind: ClassVar[str]
    failure: Failure

    def reproduced(self) -> Cause | None:
        """Finds the kind where it reproduces the output so closely that it goes before any known mistake."""
        return None

    def resembled(self) -> Cause | None:
        """Finds the kind by the size and pattern of the errors, once no known mistake reproduces them."""
        return None

    def allowance(self) -> Arithmetic | None:
        """Returns what the kind permits if it is allowed, though nothing shows that the kernel uses it."""
        return None

    def without_pattern(self) -> Cause | None:
        """Finds the allowed kind in errors that are too few to show a pattern, and so fit other kinds by chance."""
        return None

    def outweighs(self, mistakes: list[Finding]) -> bool:
        """Returns whether the kind is likelier than these mistakes, which it can mimic."""
        return False

    @property
    def allowed(self) -> bool:
        return self.kind in self.failure.allow

    @property
    def arithmetic(self) -> Arithmetic:
        return self.failure.expectation.arithmetic
