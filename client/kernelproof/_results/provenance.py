"""What a result records of how it was reached, so that it can be signed off and repeated."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Self

from .._criteria import Criteria
from .._version import __version__


@dataclass(frozen=True)
class Provenance:
    version: str
    date: str
    started: str
    seed: int | None
    allow: tuple[str, ...]
    rtol: float | None
    atol: float | None
    ulps: float | None

    @classmethod
    def now(cls, criteria: Criteria, seed: int | None = None) -> Self:
        now = datetime.now(UTC)
        date, started = now.date().isoformat(), now.isoformat(timespec="seconds")
        return cls(__version__, date, started, seed, criteria.allow, criteria.rtol, criteria.atol, criteria.ulps)

    def properties(self) -> dict[str, str]:
        values = asdict(self) | {"allow": ",".join(self.allow)}
        return {name: str(value) for name, value in values.items() if value is not None}
