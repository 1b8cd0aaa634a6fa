"""Reports as HTML: no script, nothing fetched, and every value escaped. The markup is in _templates/."""

import bisect
import functools
import itertools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import jinja2

from . import text as words
from .data import AxisErrors, ErrorMap

# The upper end of each colour's range of error over bound. The first three are within the bound.
_LEVELS = (0.1, 0.5, 1.0, 10.0, 1000.0)


class Bar(NamedTuple):
    height: float  # from 0 to 1
    level: int
    label: str
    tip: str


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelproof", "_templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(words=words, map_paths=_map_paths, axis_bars=_axis_bars, ulp_bars=_ulp_bars)
    return environment


def _level(ratio: float) -> int:
    return len(_LEVELS) if math.isnan(ratio) else bisect.bisect_left(_LEVELS, ratio)


def _map_paths(error_map: ErrorMap) -> dict[int, str]:
    """An SVG path for each colour, in units of cells."""
    paths: dict[int, str] = defaultdict(str)
    for y, row in enumerate(error_map.max_bound_ratio):
        x = 0
        for level, run in itertools.groupby(map(_level, row)):
            width = len(list(run))
            paths[level] += f"M{x} {y}h{width}v1h-{width}z"
            x += width
    return paths


def _axis_bars(axis: AxisErrors, most: float) -> list[Bar]:
    """Heights are shares of mismatches, against `most`. With no mismatch they are error over bound."""
    bars = []
    for position, (share, ratio) in enumerate(zip(axis.mismatch_share, axis.max_bound_ratio, strict=True)):
        height = share / most if most else ratio if ratio < 1 else 1
        label = words.bin_range(axis, position, position)
        tip = f"{axis.name} {label}: {words.share(share)} mismatch, error/bound up to {words.figure(ratio)}"
        bars.append(Bar(height, _level(ratio), label, tip))
    return bars


def _ulp_bars(histogram: dict[str, int]) -> list[Bar]:
    """On a log scale, so that a handful of large errors shows beside a million small ones."""
    top = math.log1p(max(histogram.values(), default=0)) or 1
    return [
        Bar(math.log1p(count) / top, 0, label.replace("<=", "\u2264 ").replace(">", "> "), f"{count:,}")
        for label, count in histogram.items()
    ]
