"""Checks an argmax or an argmin by the value that it points at, so that any choice among ties is accepted."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelproof._dtypes import INT64, Array
from kernelproof._report import Finding

from ...arrays.halves import sortable
from ...arrays.picking import same, spread
from ...arrays.tiling import Box, Index, extent, in_parallel, positions
from ...compare.findings import position, wrong
from .reference import ReduceReference

_MOST_TERMS = 1 << 20  # These are read to find the mistake behind wrong indices.
_FEWEST_WITNESSES = 3  # Fewer wrong indices could fit a mistake by chance.


def right_indices(reference: ReduceReference, given: Array | None = None) -> Array:
    """Returns each given index that is right, and in place of any other the first that would be."""
    right = np.empty(reference.shape, INT64)

    def fill(box: Box) -> None:
        best = sortable(reference.selected(box))
        if given is not None:
            elements = tuple(positions(box, axis) for axis in range(len(box)))
            right[box], fits = given[box], _points_at(reference, elements, given[box], best)
            if fits.all():
                return
        first = _first_places(reference, box, best.reshape(-1, 1)).reshape(extent(box))
        right[box] = first if given is None else np.where(fits, right[box], first)

    in_parallel(fill, reference.boxes())
    return right


def are_right(reference: ReduceReference, index: Index, given: Array) -> bool:
    """Returns whether the indices that are given for chosen elements are all right."""
    return bool(_points_at(reference, index, given, reference.selected_at(index)).all())


def explain_indices(reference: ReduceReference, given: Array, right: Array) -> Finding:
    bad = np.flatnonzero(given != right)
    first = np.unravel_index(bad[0], given.shape)
    fault = "is out of range"
    if 0 <= given[first] < reference.term_count:
        chosen, best = (_pointed(reference, first, place[first]) for place in (given, right))
        fault = f"points at {chosen}, but {best} is at {right[first]}"
    message = f"{len(bad):,} of the indices are wrong: {given[first]} at {position(first)} {fault}"
    convention = None
    if (count := min(_MOST_TERMS // reference.term_count, len(bad), 64)) >= _FEWEST_WITNESSES:
        index = np.unravel_index(np.union1d(bad[spread(len(bad), count)], spread(given.size, count)), given.shape)
        convention = next(_conventions(reference, index, given[index].astype(INT64)), None)
    message += f"; {convention}." if convention else "."
    return wrong("indices", message, index=first, count=len(bad), convention=convention)


def _conventions(reference: ReduceReference, index: Index, given: Array) -> Iterator[str]:
    """Yields the other meanings under which all these indices are right."""
    terms = reference.terms(index)
    best, other = reference.select(terms), reference.changed(kind="argmin" if reference.largest else "argmax")
    stride = math.prod(reference.x.shape[reference.axes[-1] + 1 :])
    meanings = {
        f"they are those of {other.kind}": (given, other.select(terms)),
        "they count from 1": (given - 1, best),
        "they are offsets into the whole of x": (given // stride % reference.term_count, best),
    }
    if terms.dtype.kind == "f":
        skipping_nan = np.fmax if reference.largest else np.fmin
        meanings["NaN is skipped, but it should win"] = (given, skipping_nan.reduce(terms.reshape(len(terms), -1), 1))
    for meaning, (places, value) in meanings.items():
        if _points_at(reference, index, places, value).all():
            yield meaning


def _points_at(reference: ReduceReference, elements: Index, places: Array, values: Array) -> Array:
    inside = (places >= 0) & (places < reference.term_count)
    return np.asarray(inside & same(sortable(_pointed(reference, elements, np.where(inside, places, 0))), values))


def _pointed(reference: ReduceReference, elements: tuple[Any, ...], places: Array) -> Array:
    return np.asarray(reference.cells[(*elements, *np.unravel_index(places.astype(np.intp), reference.term_shape))])


def _first_places(reference: ReduceReference, box: Box, best: Array) -> Array:
    places, done = np.full(len(best), -1), 0
    for rows in reference.rows(box):
        hits = same(sortable(rows), best)
        places = np.where((places < 0) & hits.any(axis=1), done + hits.argmax(axis=1), places)
        done += rows.shape[1]
    return places
