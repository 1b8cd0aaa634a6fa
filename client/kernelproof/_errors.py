"""The exception tree, and the one table that maps it to gRPC statuses and exit codes."""

from typing import NamedTuple


class Error(Exception):
    """Base of every exception that kernelproof raises."""


class InvalidArgument(Error, ValueError):
    """The call is malformed. The message names the argument and what was expected."""


class ResourceExhausted(Error):
    """The call is over a server limit, or memory ran out."""


class Unavailable(Error):
    """The server cannot be reached, or has no such device."""


class DeadlineExceeded(Error):
    """The call did not finish within its timeout."""


class Unauthenticated(Error):
    """The server refused the token or the certificate."""


class DeviceError(Error):
    """The GPU, its driver or its compiler failed."""


class Outcome(NamedTuple):
    status: str  # a name in grpc.StatusCode
    exit_code: int


OUTCOMES: dict[type[Error], Outcome] = {
    InvalidArgument: Outcome("INVALID_ARGUMENT", 2),
    ResourceExhausted: Outcome("RESOURCE_EXHAUSTED", 3),
    Unavailable: Outcome("UNAVAILABLE", 3),
    DeadlineExceeded: Outcome("DEADLINE_EXCEEDED", 3),
    Unauthenticated: Outcome("UNAUTHENTICATED", 3),
    DeviceError: Outcome("ABORTED", 3),
    Error: Outcome("INTERNAL", 3),
}


def outcome_of(error: Error) -> Outcome:
    return next(OUTCOMES[kind] for kind in type(error).__mro__ if kind in OUTCOMES)


def error_for_status(status: str, message: str) -> Error:
    return next((kind for kind, outcome in OUTCOMES.items() if outcome.status == status), Error)(message)
