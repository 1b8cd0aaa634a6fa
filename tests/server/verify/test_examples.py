"""The smallest form of each real fault, with its right answer. docs/findings.md lists the same kinds."""

import copy
import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelproof as kp

NAN, INF = np.nan, np.inf


def row(*values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, -1)


def vector(*values, dtype=np.float32):
    return np.array(values, dtype)


def top(values, indices):
    return vector(*values), np.array(indices)


RAMP, TAPS = row(1, 2, 4, 8, 16, 32, 64, 128), row(1, 10, 100)
TWO_CHANNELS = np.array([[[1, 2], [30, 50]]], np.float32)
DILATED = row(1641, 3282, 6564, 13128)
UNGROUPED_AND_GROUPED = np.float32([[[[2, 4], [3, 6]]], [[[2, 4], [90, 150]]]])
CLOSE = vector(1, 1.001, 1.002, 1.003)
TAIL = np.arange(1, 34, dtype=np.float32)
SMOOTH = np.linspace(0.25, 1, 200, dtype=np.float32)
GRID = np.arange(1, 25, dtype=np.float32).reshape(1, 2, 3, 4)
ODD_ROWS = np.arange(4)[:, None] % 2 * np.float32(0.5) + GRID.reshape(4, 6)
FLIPPED = (TAIL.view(np.uint32) ^ (np.arange(33) == 9) << 21).astype(np.uint32).view(np.float32)
SUBNORMAL = vector(3e-6, 1, -2e-5, dtype=np.float16)

# The kind, words from its message, the op, its inputs, a faulty output and the right one.
WRONG = [
    ("shape", "beyond the input", kp.Pool("max", 1, 2, ceil_mode=True), [row(1, 2)], row(1, 0), row(1)),
    ("shape", "taps * dilation", kp.Conv(dilation=2), [RAMP, TAPS], DILATED[..., :3], DILATED),
    ("dtype", "float32 is due", kp.Elementwise("neg"), [vector(1, 2)], np.array([-1, -2]), vector(-1, -2)),
    ("dtype", "two outputs", kp.TopK(1), [vector(1, 2)], vector(2), top([2], [1])),
    ("padding", "zeros", kp.Pool("max", 3, 1, 1), [row(-1, -2)], row(0, 0), row(-1, -1)),
    ("padding", "edge", kp.Conv(padding=1), [row(1, 2, 4), TAPS], row(211, 421, 442), row(210, 421, 42)),
    ("padding", "[(0, 2)]", kp.Conv(padding=1), [row(1, 2, 4), TAPS], row(421, 42, 4), row(210, 421, 42)),
    ("divisor", "whole window", kp.Pool("avg", 2, ceil_mode=True), [row(1, 2, 3)], row(1.5, 1.5), row(1.5, 3)),
    ("divisor", "x alone", kp.Pool("avg", 2, 1, [(0, 1)]), [row(1, 2)], row(1.5, 2), row(1.5, 1)),
    ("parameter", "dilation=1", kp.Conv(dilation=2), [RAMP[..., :6], TAPS], row(421, 842), row(1641, 3282)),
    ("parameter", "stride=1", kp.Conv(stride=2), [RAMP[..., :5], TAPS], row(421, 842), row(421, 1684)),
    ("parameter", "groups=1", kp.Conv(groups=2), [TWO_CHANNELS, row(2, 3).T], *UNGROUPED_AND_GROUPED),
    ("parameter", "largest=False", kp.TopK(2), [vector(3, 1, 4, 2)], top([1, 2], [1, 3]), top([4, 3], [2, 0])),
    ("filter_flipped", "flipped", kp.Conv(), [row(1, 2, 4), TAPS], row(124), row(421)),
    ("dropped_terms", "last tap", kp.Conv(), [row(1, 2, 4), TAPS], row(21), row(421)),
    ("dropped_terms", "last input channel", kp.Conv(), [TWO_CHANNELS, np.ones((1, 2, 1), "f")], row(1, 2), row(31, 52)),
    ("bias", "left out", kp.Conv(), [row(1, 2, 4), TAPS, vector(7)], row(421), row(428)),
    ("bias", "twice", kp.Conv(), [row(1, 2, 4), TAPS, vector(7)], row(435), row(428)),
    ("scale", "1.5 times", kp.Elementwise("a + a"), [vector(1, 2, 3)], vector(3, 6, 9), vector(2, 4, 6)),
    ("layout", "channels_last", kp.Pool("max", 1), [GRID], np.moveaxis(GRID, 1, -1).reshape(GRID.shape), GRID),
    ("layout", "+1", kp.Elementwise("abs"), [TAIL], np.roll(TAIL, 1), TAIL),
    ("unwritten", "blocks of 32", kp.Elementwise("a + b"), [TAIL, TAIL], np.append(2 * TAIL[:32], vector(0)), 2 * TAIL),
    ("unwritten", "stale", kp.Elementwise("a + b"), [TAIL, TAIL], np.append(2 * TAIL[:32], vector(-7)), 2 * TAIL),
    ("region", "odd", kp.Elementwise("abs"), [GRID.reshape(4, 6)], ODD_ROWS.astype("f"), GRID.reshape(4, 6)),
    ("isolated", "bit 21", kp.Elementwise("abs"), [TAIL], FLIPPED, TAIL),
    ("nan", "dropped", kp.Pool("max", 2), [row(NAN, NAN)], row(-3.4e38), row(NAN)),
    ("nan", "ranks highest", kp.TopK(1), [vector(-NAN, 1)], top([1], [1]), top([NAN], [0])),
    ("overflow", "a >= 10.5", kp.Elementwise("gelu_tanh"), [vector(10.5)], vector(NAN), vector(10.5)),
    ("overflow", "a >= 100", kp.Elementwise("softplus"), [vector(100)], vector(INF), vector(100)),
    ("other_function", "gelu_tanh(a)", kp.Elementwise("gelu"), [vector(-1)], vector(-0.158808), vector(-0.158655)),
    ("indices", "out of range", kp.TopK(1), [vector(1, 2)], top([2], [2]), top([2], [1])),
    ("indices", "repeat", kp.TopK(2), [vector(5, 5)], top([5, 5], [0, 0]), top([5, 5], [0, 1])),
    ("indices", "point at", kp.TopK(1), [vector(1, 3, 2)], top([3], [0]), top([3], [1])),
    ("selection", "left out", kp.TopK(2), [CLOSE], (CLOSE[:2], np.array([0, 1])), (CLOSE[:1:-1], np.array([3, 2]))),
    ("order", "sorted", kp.TopK(3), [vector(2, 3, 1, 0)], top([2, 3, 1], [0, 1, 2]), top([3, 2, 1], [1, 0, 2])),
]  # fmt: skip

IMPRECISE = [
    ("tf32", kp.Conv(), [row(1.0003), row(3)], row(3), row(3.0009)),
    ("half_accumulate", kp.Pool("avg", None), [np.ones((1, 1, 4096), "e")], row(0.5, dtype="e"), row(1, dtype="e")),
    (
        *("truncation", kp.Elementwise("a * b"), [vector(1.25, dtype=bfloat16), vector(1.609375, dtype=bfloat16)]),
        *(vector(2, dtype=bfloat16), vector(2.015625, dtype=bfloat16)),
    ),
    (
        "fast_math",
        kp.Elementwise("tanh"),
        [SMOOTH],
        np.tanh(SMOOTH) * np.float32(1 + np.sin(9 * SMOOTH) / 4096),
        np.tanh(SMOOTH),
    ),
    ("narrow_output", kp.Elementwise("neg"), [vector(0.1)], vector(-0.1, dtype="e"), vector(-0.1)),
    ("narrow_output", kp.Elementwise("neg"), [vector(0.1)], vector(-0.1, dtype="e").astype("f"), vector(-0.1)),
    ("narrow_output", kp.Elementwise("a * a"), [np.array([0.1])], (vector(0.1) ** 2).astype("d"), np.array([0.1]) ** 2),
    ("flushed_subnormals", kp.Elementwise("neg"), [SUBNORMAL], vector(0, -1, 0, dtype="e"), -SUBNORMAL),
]


@pytest.mark.parametrize(
    ("kind", "words", "op", "inputs", "faulty", "right"), WRONG, ids=[f"{k} {w}" for k, w, *_ in WRONG]
)
def test_wrong(kind, words, op, inputs, faulty, right):
    inputs = copy.deepcopy(inputs)  # some of the outputs are views of them
    assert kp.verify(op, *inputs, actual=right).verdict == "pass"
    report = kp.verify(op, *inputs, actual=faulty)
    assert (report.verdict, report.findings[0].kind) == ("wrong", kind)
    assert words in report.findings[0].message
    everything = {kind for kind, *_ in IMPRECISE} | {"transform"}
    assert kind == "other_function" or not kp.verify(op, *inputs, actual=faulty, allow=everything)


@pytest.mark.parametrize(("kind", "op", "inputs", "cheap", "right"), IMPRECISE, ids=[kind for kind, *_ in IMPRECISE])
def test_imprecise(kind, op, inputs, cheap, right):
    assert kp.verify(op, *inputs, actual=right).verdict == "pass"
    report = kp.verify(op, *inputs, actual=cheap)
    assert (report.verdict, report.findings[0].kind, report.findings[0].details["allow"]) == ("imprecise", kind, kind)
    assert kp.verify(op, *inputs, actual=cheap, allow=kind).verdict == "pass"


@pytest.mark.parametrize(
    ("words", "op", "inputs", "actual", "options"),
    [
        ("no negative", kp.Elementwise("relu"), [vector(1, 2)], vector(1, 2), {}),
        ("weights are equal", kp.Conv(), [row(1, 2, 4), row(1, 1, 1)], row(7), {}),
        ("all zeros", kp.Elementwise("relu"), [vector(-1, -2)], vector(0, 0), {}),
        ("tolerance", kp.Elementwise("neg"), [vector(1e-4, 2e-4)], vector(-1e-4, -2e-4), {"atol": 1e-3}),
        ("pads with zeros", kp.Pool("max", 3, 1, 1), [row(1, 2)], row(2, 2), {}),
    ],
)
def test_weak_inputs_pass_with_a_note(words, op, inputs, actual, options):
    report = kp.verify(op, *inputs, actual=actual, **options)
    assert report.passed
    assert [(finding.kind, finding.severity) for finding in report.findings] == [("weak_inputs", "note")]
    assert words in report.findings[0].message


def test_signed_zero_passes_with_a_note():
    report = kp.verify(kp.Elementwise("abs"), vector(0, -1), actual=vector(-0.0, 1))
    assert report.passed
    assert [finding.kind for finding in report.findings] == ["signed_zero"]


def test_cancellation_passes_in_any_order():
    terms = vector(1e8, 1, -1e8)
    for order in itertools.permutations(range(3)):
        assert kp.verify(kp.Conv(), row(*terms), row(1, 1, 1), actual=row(terms[list(order)].cumsum()[-1]))


@pytest.mark.parametrize("lanes", [1, 2, 4, 8, 16, 32])
def test_alternating_signs_pass_in_simd_lanes(lanes):
    x = (np.random.default_rng(0).uniform(0.9, 1.1, (1, 16, 16384)) * (-1) ** np.arange(16384)).astype(np.float32)
    total = x.reshape(1, 16, -1, lanes).cumsum(axis=2)[:, :, -1].cumsum(axis=2)[..., -1:]
    assert kp.verify(kp.Pool("sum", None), x, actual=total)
    assert kp.verify(kp.Pool("avg", None), x, actual=total * np.float32(1 / 16384))


def test_ties_and_free_order_pass():
    for index in (0, 1):
        assert kp.verify(kp.TopK(1), vector(5, 5), actual=top([5], [index]))
        assert kp.verify(kp.Pool("max", 2, return_indices=True), row(5, 5), actual=(row(5), row(index, dtype=int)))
    x = vector(3, 9, 1, 7)
    for order in itertools.permutations([0, 1, 3]):
        assert kp.verify(kp.TopK(3, sorted=False), x, actual=(x[list(order)], np.array(order)))


def test_special_values_meet_their_like():
    assert kp.verify(kp.Elementwise("log"), vector(0, -1, INF), actual=vector(-INF, NAN, INF))
    for faulty in (vector(INF, NAN, INF), vector(-INF, 0, INF), vector(-INF, NAN, 3.4e38), vector(NAN, NAN, INF)):
        assert kp.verify(kp.Elementwise("log"), vector(0, -1, INF), actual=faulty).verdict == "wrong"
