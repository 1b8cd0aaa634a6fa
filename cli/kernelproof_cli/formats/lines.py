"""What the readers of one-line formats share."""

import re
from typing import NamedTuple

from kernelproof._arguments import refuse


class Skipped(NamedTuple):
    """A problem that is well formed, but that kernelproof does not run."""

    name: str
    reason: str


GRADIENTS = "gradients are not supported"
TRANSPOSED = "transposed convolution is not supported"


def whole_number(argument: str, text: str, low: int = 0) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text) or int(text) < low:
        raise refuse(argument, f"an integer of at least {low}", text)
    return int(text)
