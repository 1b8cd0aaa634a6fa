"""The seam between the client and whatever does the work: a gRPC server, or the embedded engine."""

from dataclasses import dataclass, field
from typing import Protocol

from ._call import Actual, Call, Execution
from ._criteria import Criteria
from ._report import Device, Report


@dataclass(frozen=True)
class NodeInfo:
    version: str
    devices: tuple[Device, ...]  # the first is what "auto" means
    limits: dict[str, int] = field(default_factory=dict)


class Transport(Protocol):
    def run(self, call: Call) -> Execution: ...

    def verify(self, call: Call, actual: Actual | None, criteria: Criteria) -> Report: ...

    def info(self) -> NodeInfo: ...

    def close(self) -> None: ...
