"""Describes a set of positions along one axis in a few words."""

from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array

_PERIODS = (2, 3, 4, 5, 6, 7, 8, 16, 32, 64, 128, 256, 512, 1024)
_MOST_RESIDUES = 4
_FIRST_POSITIONS = 256  # These are enough to rule most periods out.


class Pattern(NamedTuple):
    text: str
    share: float  # of the axis that it covers
    rivals: float  # how many patterns of its form there are
    solid: bool  # nearly every position that it covers is in the set


def span(hit: Array) -> tuple[int, int]:
    """Returns the first position in a flat set that is not empty, and the one just past its last."""
    return int(hit.argmax()), hit.size - int(hit[::-1].argmax())


def describe_positions(name: str, hit: Array, group: int, periodic_only: bool = False) -> Pattern | None:
    """Returns the description of `hit` that is least likely to fit by chance. `group` is a group's size, or 0."""
    size, count, (first, stop) = len(hit), int(np.count_nonzero(hit)), span(hit)
    last, where = stop - 1, first + np.flatnonzero(hit[first : first + 16 * _FIRST_POSITIONS])[:_FIRST_POSITIONS]
    if len(where) < min(count, _FIRST_POSITIONS):
        where = np.flatnonzero(hit)[:_FIRST_POSITIONS]
    patterns = []

    def offer(positions: str, covered: float, rivals: float, several: bool = True) -> None:
        if covered < size:
            patterns.append(Pattern(_naming(name, positions, several), covered / size, rivals, count >= 0.9 * covered))

    firsts = np.sort(where[:32, None] % _PERIODS, axis=0)
    for period in np.compress(np.count_nonzero(firsts[1:] != firsts[:-1], axis=0) < _MOST_RESIDUES, _PERIODS).tolist():
        residues = np.flatnonzero(np.bincount(where % period)) if 2 * period <= size + 1 else where[:0]
        if (
            0 < len(residues) <= min(max(period // 2, 2), _MOST_RESIDUES)
            and len(residues) < period
            and sum(np.count_nonzero(hit[residue::period]) for residue in residues) == count
        ):
            text = ("even {}", "odd {}")[residues[0]] if period == 2 else f"{{}} {_listed(residues)} modulo {period}"
            covered = sum(len(range(residue, size, period)) for residue in residues)
            offer(text, covered, 4.0 * period ** len(residues))
    if not periodic_only:
        if group and first // group == last // group:
            offer(f"group {first // group}", group, size // group)
        if first < last:
            offer(f"{{}} {first:,} to {last:,}", last - first + 1, size**2 / 2)
            offer(f"{{}} from {first:,} on", size - first, size)
        if count <= 4:
            offer(f"{{}} {_listed(where)}", count, float(size) ** count, several=count > 1)
        elif size <= 1000 and 2 * count <= size:
            text = _naming(name, f"{count:,} of the {size:,} {{}}", several=True)
            patterns.append(Pattern(text, count / size, 2.0**size, solid=False))
    return min(patterns, key=lambda pattern: np.log2(pattern.rivals) + 4 * count * np.log2(pattern.share), default=None)


def _naming(axis: str, positions: str, several: bool) -> str:
    """Puts the axis into a phrase such as "odd {}": "odd rows", or "odd positions of axis 0"."""
    noun, suffix = ("position", f" of {axis}") if axis.startswith("axis") else (axis, "")
    return positions.format(noun + ("" if not several else "es" if noun == "batch" else "s")) + suffix


def _listed(numbers: Array) -> str:
    return ", ".join(map(str, numbers))
