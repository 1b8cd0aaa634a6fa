"""Explains a wrong choice by TopK, and wrong indices."""

import math
from collections.abc import Callable

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...arrays.halves import sortable
from ...arrays.picking import same, spread
from ...arrays.tiling import split, widen
from ...cancellation import checkpoint
from ...compare.findings import counted, position, wrong
from ...numerics.formats import BFLOAT16, FLOAT16, FLOAT32, Format, format_of
from .choice import TopKChoice, ranked
from .reference import top_values

_ROW_CELLS = 1 << 18


def explain_topk(choice: TopKChoice, values_right: bool, output: Format) -> list[Finding]:
    def stored(values: Array) -> Array:
        if values.dtype.kind in "iu" or output.holds(format_of(values.dtype)):
            return sortable(values)
        return output.round(widen(values))

    if padded := _zeros_past_the_end(choice):
        return [padded]
    if choice.indices is not None:
        valid = ~choice.out_of_range.any(axis=-1) & ~choice.repeated
        pointing = np.ones_like(valid)
        if choice.values is not None and not (values_right and choice.indices_right):
            pointing = ~_rows_differ(stored(choice.values), stored(choice.pointed))
        if not (valid & pointing).all():
            found = [_explain_indices(choice, valid & pointing)]
            return (
                found
                if values_right or choice.indices_right
                else found + _explain_choice(choice, stored, by_index=False)
            )
    return _explain_choice(choice, stored, by_index=choice.indices is not None)


def _explain_choice(choice: TopKChoice, stored: Callable[[Array], Array], by_index: bool) -> list[Finding]:
    """Finds what is wrong with the set that was chosen, or with its order."""
    op = choice.op
    read = sortable if by_index else stored
    chosen, best = read(choice.pointed if choice.values is None or by_index else choice.values), read(choice.best)
    wrong_set = _rows_differ(ranked(chosen, op.largest), best)
    narrow = _narrow_keys(choice, chosen, best)
    if not wrong_set.any():
        unsorted = _rows_differ(chosen, best)
        if not op.sorted or not unsorted.any():
            return []
        row, backwards = _first(unsorted), bool(same(chosen[..., ::-1], best).all())
        how = "sorted the other way" if backwards else "not sorted"
        findings = [wrong("order", f"The right values are {how}, in {_rows(unsorted)}.", row=row)]
        if backwards and op.k == choice.x.shape[-1]:
            findings.append(_inverted(op.largest))
        if np.array_equal(chosen[chosen == chosen], best[best == best]):
            findings.insert(0, wrong("nan", f"NaN ranks highest, but is out of place in {_rows(unsorted)}.", row=row))
        message = f"In {_rows(unsorted)}, the order is right only if keys are compared in {narrow}."
        return [wrong("selection", message, row=row, precision=narrow), *findings] if narrow else findings

    row = _first(wrong_set)
    offsets = np.flatnonzero(wrong_set)
    offsets = offsets[spread(len(offsets), max(min(_ROW_CELLS // 16 // choice.x.shape[-1], 16), 2))]
    rows = [np.unravel_index(offset, wrong_set.shape) for offset in offsets]
    x, picked = [choice.x[row] for row in rows], ranked(np.array([chosen[row] for row in rows]), op.largest)
    if not by_index and not all(_holds(cells, one[one == one], stored) for one, cells in zip(picked, x, strict=True)):
        return []  # these values were not chosen from x at all
    findings = []
    worst_values = np.array([top_values(cells, op.k, not op.largest) for cells in x])
    if same(ranked(read(worst_values), op.largest), picked).all():
        findings.append(_inverted(op.largest))
    due, got = best[row], ranked(chosen[row], op.largest)
    left_out, worst = due[np.argmin(same(due, got))], got[-1]
    if np.count_nonzero(np.isnan(due)) != np.count_nonzero(np.isnan(got)):
        fault = "was left out" if left_out != left_out else "was chosen over a number"
        message = f"NaN ranks highest, but {fault} in {_rows(wrong_set)}."
        findings.insert(len(findings) if len(x) > 1 else 0, wrong("nan", message, row=row))
    form = "d" if due.dtype.kind in "iu" else ".17g" if choice.x.itemsize == 8 else ".8g"
    # Values this close may have been compared in fewer bits, and then any choice among them can come out.
    close = len(x) == 1 and abs(float(left_out) - float(worst)) < abs(float(worst)) * 2.0**-7
    message = f"In {_rows(wrong_set)}, {left_out:{form}} was left out although it beats the chosen {worst:{form}}."
    details = {"row": row, "left_out": left_out, "chosen": worst}
    if not narrow and (start := _start_of_the_left_out(x, [best[row] for row in rows], picked, read)):
        message += f" In each row that was examined, such a value lies at position {start:,} or later."
        details |= {"start": start}
    if narrow:
        message, details = f"{message[:-1]}, as if keys were compared in {narrow}.", details | {"precision": narrow}
    findings.insert(0 if close or narrow else len(findings), wrong("selection", message, **details))
    return findings


def _start_of_the_left_out(x: list[Array], best: list[Array], picked: Array, read: Callable[[Array], Array]) -> int:
    """Returns where the rows' best values that were left out begin, if that is too late for chance, or else 0."""
    places = [
        int(np.argmax(read(cells) == due[np.argmin(same(due, got))]))
        for cells, due, got in zip(x, best, picked, strict=True)
    ]
    return min(places) if (1 - min(places) / len(x[0])) ** len(x) < 2.0**-10 else 0


def _zeros_past_the_end(choice: TopKChoice) -> Finding | None:
    """Finds rows that were padded with zeros, and not with the worst value, so that those zeros were chosen."""
    if choice.values is None or choice.indices is None or not choice.out_of_range.any():
        return None
    past, best = choice.indices >= choice.x.shape[-1], widen(choice.best)
    zeros_win = ((best[..., -1] <= 0) if choice.op.largest else (best[..., -1] >= 0)) | ~past.any(axis=-1)
    if (past != choice.out_of_range).any() or choice.values[past].any() or not zeros_win.all():
        return None
    message = f"Zeros from past the row's end were chosen in {_rows(past.any(axis=-1))}: pad with the worst value."
    return wrong("padding", message, mode="zeros", row=_first(past.any(axis=-1)))


def _narrow_keys(choice: TopKChoice, chosen: Array, best: Array) -> str | None:
    """Returns the widest narrow type in which the chosen values tie with the best ones, if there is one."""
    op, differs = choice.op, _rows_differ(chosen, best)
    if not differs.any():
        return None
    rows = np.argwhere(differs)[:16] if differs.ndim else [()]
    got, due = (widen(np.array([each[tuple(row)] for row in rows])) for each in (chosen, best))
    got = got if op.sorted else ranked(got, op.largest)
    for narrow in (FLOAT32, FLOAT16, BFLOAT16):
        for key in (narrow.round, narrow.truncate):
            keys, steps = key(got), np.diff(got) * (1 if op.largest else -1)
            tied = (keys[:, 1:] == keys[:, :-1]) & (steps != 0)
            # A kernel that puts several such ties in their right order can tell them apart.
            told_apart = op.sorted and np.count_nonzero(tied) >= 4 and (steps[tied] < 0).all()
            if np.isfinite(keys).all() and (keys == key(due)).all() and not same(got, due).all() and not told_apart:
                return narrow.name
    return None


def _holds(row: Array, values: Array, stored: Callable[[Array], Array]) -> bool:
    """Returns whether the row holds each of the values. A few stand for the rest, since the row may be long."""
    missing = values[spread(len(values), 8)]
    for part in split(row.shape):
        checkpoint()
        cells = stored(row[part])
        missing = missing[[not (cells == value).any() for value in missing]] if missing.size else missing
    return not missing.size


def _inverted(largest: bool) -> Finding:
    return wrong("parameter", f"The output matches largest={not largest}.", parameter="largest", value=not largest)


def _explain_indices(choice: TopKChoice, fine: Array) -> Finding:
    assert choice.indices is not None
    length = choice.x.shape[-1]
    faults = {
        "are out of range": np.asarray(choice.out_of_range.any(axis=-1)),
        "repeat": choice.repeated,
        "do not point at the values": ~fine,
    }
    fault, rows = next((fault, rows) for fault, rows in faults.items() if rows.any())
    given, axis, shape = choice.indices.astype(np.int64), choice.op.axis, choice.restore(choice.x).shape
    strides = [math.prod(shape[each + 1 :]) for each in range(len(shape))]
    stride = strides.pop(axis)
    row_starts = np.tensordot(np.array(strides, np.int64), np.indices(given.shape[:-1]), 1)
    along, off_row = np.divmod(given - row_starts[..., None], stride)
    conventions = {
        "they count from 1": given - 1,
        "they are flat offsets into x": np.where(off_row, -1, along),
        "they count from the end": length - 1 - given,
        "they are negative, counted from the end": given + length,
    }
    if choice.op.k > 1:
        conventions["they are in reverse order"] = given[..., ::-1]
    fitting = (name for name, mended in conventions.items() if choice.accepts(mended))
    convention = None if choice.indices_right else next(fitting, None)
    if convention is None and 0 <= given.min() <= given.max() < 1 << 16 and given.size * math.log2(length / 2**16) > 10:
        convention = "they are all below 65,536, as if held in 16 bits"
    message = f"The indices {fault} in {_rows(rows)}" + (f": {convention}." if convention else ".")
    return wrong("indices", message, row=_first(rows), rows=int(np.count_nonzero(rows)), convention=convention)


def _rows_differ(left: Array, right: Array) -> Array:
    return np.asarray(~same(left, right).all(axis=-1))


def _first(rows: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(int(rows.argmax()), rows.shape)))


def _rows(rows: Array) -> str:
    if not rows.ndim:
        return "the row"
    count = int(np.count_nonzero(rows))
    return f"row {position(_first(rows))}" + (f" and {counted(count - 1, 'other')}" if count > 1 else "")
