"""The caller's choices about how an output is judged."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ._arguments import choice, normalise, real, refuse
from ._errors import InvalidArgument
from ._report import IMPRECISE_KINDS, Report

REFERENCES = ("auto", "cpu", "gpu", "both")


@dataclass(frozen=True)
class Criteria:
    """How an output is judged. With rtol or atol the classic rule replaces the derived bound."""

    allow: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    reference: str = "cpu"
    ulps: float | None = None  # Each derived bound is at least this many ulps of the output.

    def __post_init__(self) -> None:
        kinds: object = self.allow
        names = kinds if isinstance(kinds, Iterable) and not isinstance(kinds, str) else (kinds,)
        normalise(
            self,
            allow=tuple(dict.fromkeys(choice("allow", name, IMPRECISE_KINDS) for name in names)),
            rtol=_tolerance("rtol", self.rtol),
            atol=_tolerance("atol", self.atol),
            reference=choice("reference", self.reference, REFERENCES),
            ulps=_tolerance("ulps", self.ulps),
        )
        if self.ulps is not None and (self.rtol is not None or self.atol is not None):
            raise InvalidArgument("ulps: it widens the derived bound, which rtol and atol replace; expected only one")

    def recorded_in(self, report: Report) -> Report:
        return replace(report, allow=self.allow, rtol=self.rtol, atol=self.atol, ulps=self.ulps)


def _tolerance(argument: str, value: object) -> float | None:
    if value is None:
        return None
    if real(argument, value) < 0:
        raise refuse(argument, "a number of at least 0", value)
    return real(argument, value)
