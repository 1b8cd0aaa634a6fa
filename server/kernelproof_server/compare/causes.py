"""Words the causes that both the sampled tests and the diagnosis can find."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from kernelproof._dtypes import Array
from kernelproof._report import Element, Finding

from ..numerics.arithmetic import Arithmetic
from ..numerics.formats import Format
from .findings import imprecise, position, wrong


class Cause(NamedTuple):
    finding: Finding
    arithmetic: Arithmetic | None = None  # under which an imprecise output would be right
    also: Finding | None = None  # a second kind that this arithmetic takes


def tf32(rounding: str) -> Finding:
    message = f"The output matches TF32 arithmetic, with operands {rounding} to 10 bits; precision='tf32' declares it."
    return imprecise("tf32", message, operands=rounding)


def narrow_output(narrow: Format, due: Format, how: str) -> Finding:
    message = f"The output has only {narrow.name} precision ({how}), but {due.name} is due."
    return imprecise("narrow_output", message, precision=narrow.name, expected=due.name)


def cancellation() -> Finding:
    message = "The errors match a variance taken as E[x^2] - E[x]^2, which cancels where the mean is large."
    return imprecise("cancellation", message)


def truncation(output: Format) -> Finding:
    return imprecise("truncation", f"Results are cut toward zero, not rounded to the nearest {output.name}.")


def scale(factor: float) -> Finding:
    shown = f"{factor:.9g}" if abs(factor - 1) > 1e-7 else repr(factor)
    return wrong("scale", f"Every value is {shown} times the right one.", factor=factor)


def parameter(name: str, used: object, due: object) -> Finding:
    return wrong("parameter", f"The output matches {name}={used!r}, not {due!r}.", parameter=name, value=used)


def dropped_terms(which: str, **details: object) -> Finding:
    return wrong("dropped_terms", f"The output matches a result that leaves out {which}.", **details)


def bias(mistake: str, **details: object) -> Finding:
    return wrong("bias", f"The output matches a result in which the bias is {mistake}.", **details)


def strays(suspects: Sequence[Element], astray: Array, how: str) -> list[Finding]:
    """Returns one finding that lists the suspects marked in `astray`, or none if no suspect is marked."""
    if not (places := [element.index for element in itertools.compress(suspects, astray)]):
        return []
    listed = ", ".join(map(position, places[:3])) + (", ..." if len(places) > 3 else "")
    return [wrong("region" if astray.all() else "isolated", f"Some elements ({listed}) {how}.", indices=places)]
