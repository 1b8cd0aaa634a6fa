import itertools
import os
import sys
import traceback

import numpy as np
import pytest

import kernelproof as kp
from tests.support import numpy_kernels
from tests.support.servers import shared_server

RELU = kp.Elementwise("relu")


def calls_of(op, cases=60, **keywords):
    calls = []

    def record(op, *inputs):
        calls.append((op, inputs))
        raise KeyboardInterrupt if len(calls) == cases else NotImplementedError

    with pytest.raises(KeyboardInterrupt):
        kp.sweep(record, op, cases=cases, **keywords)
    return calls


def relu(op, a):
    return np.maximum(a, 0)


def is_warm_up(a):
    """A case that reuses its tensors starts with a call on ones."""
    return (a == 1).all()


def test_a_seed_fixes_the_cases_and_the_shrunk_failure():
    def fingerprint(seed):
        return [(op, [array.tobytes() for array in inputs]) for op, inputs in calls_of(kp.Pool, 20, seed=seed)]

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)

    def kernel(op, *inputs):
        return numpy_kernels.conv(op, *inputs, bug="group offset")

    assert str(kp.sweep(kernel, kp.Conv, cases=20)) == str(kp.sweep(kernel, kp.Conv, cases=20))


def test_ops_are_resolved_and_lean_on_edges():
    calls = calls_of(kp.Conv, 300)
    assert all(op == op.resolve(*(array.shape for array in inputs)) for op, inputs in calls)
    assert {(op.layout, inputs[0].ndim) for op, inputs in calls} == set(
        itertools.product(["channels_first", "channels_last"], [3, 4, 5])
    )
    assert {inputs[0].dtype.name for _, inputs in calls} == {"float64", "float32", "float16", "bfloat16"}
    assert {1, 31, 32, 33, 64, 65} <= {size for _, inputs in calls for array in inputs for size in array.shape}


@pytest.mark.parametrize(
    ("op", "keywords", "holds"),
    [
        (kp.Conv, {"stride": 2, "ndim": 2}, lambda op, *_: op.stride == (2, 2)),
        (kp.Conv, {"stride": (2, 1)}, lambda op, *_: op.stride == (2, 1)),
        (kp.Conv, {"stride": {1, 3}, "ndim": 1}, lambda op, *_: op.stride in [(1,), (3,)]),
        (kp.Conv, {"groups": [2, 3], "layout": "NHWC"}, lambda op, *_: op.groups > 1 and op.layout == "channels_last"),
        (kp.Conv, {"bias": False}, lambda op, *inputs: len(inputs) == 2),
        (kp.Conv, {"bias": True, "dtypes": np.float16}, lambda op, x, w, bias: bias.dtype == np.float16),
        (kp.Conv, {"epilogue": "relu(y + a)"}, lambda op, *inputs: len(inputs) == 4),
        (kp.Conv, {"shapes": [(1, 6, 4, 6)]}, lambda op, x, *_: x.shape == (1, 6, 4, 6)),
        (kp.Conv, {"shapes": [((1, 6, 9), (4, 3, 2))]}, lambda op, x, w, *_: w.shape == (4, 3, 2) and op.groups == 2),
        (kp.Conv(padding="same"), {}, lambda op, x, w, *_: op.output_shape(x.shape, w.shape)[2:] == x.shape[2:]),
        (
            kp.Conv,
            {"where": lambda op, x, w: x[1] % 64 == 0 and w[2:] == (3, 3), "layout": "NCHW"},
            lambda op, x, w, *_: x.shape[1] % 64 == 0 and w.shape[2:] == (3, 3),
        ),
        (kp.Pool, {"kind": ["avg", "sum"], "window": None}, lambda op, x: op.window in (x.shape[1:-1], x.shape[2:])),
        (kp.Pool, {"return_indices": True}, lambda op, x: op.return_indices),
        (kp.Pool, {"dtypes": ["int8"]}, lambda op, x: op.kind in ("max", "min")),
        (kp.Pool("max", 3), {}, lambda op, x: set(op.window + op.stride) == {3} and not op.ceil_mode),
        (kp.TopK(300, axis=1), {}, lambda op, x: x.shape[1] >= op.k == 300),
        (kp.TopK, {"shapes": (4, 9), "specials": False}, lambda op, x: x.shape == (4, 9) and np.isfinite(x).all()),
        (kp.Elementwise, {"expression": "add", "shapes": [(5,), (7,)]}, lambda op, a, b: a.shape == b.shape),
    ],
)
def test_keywords_narrow_the_cases(op, keywords, holds):
    assert all(holds(op, *inputs) for op, inputs in calls_of(op, 30, **keywords))


@pytest.mark.parametrize(
    ("op", "keywords", "words"),
    [
        ("conv", {}, "op: "),
        (kp.Conv, {"strides": 2}, "'strides'"),
        (kp.Conv, {"stride": 0}, "stride: "),
        (kp.Conv, {"stride": (1, 2), "ndim": 3}, "no Conv fits.*stride"),
        (kp.Conv(), {"stride": 2}, "pins all"),
        (kp.Conv, {"dtypes": []}, "dtypes: "),
        (kp.Conv, {"cases": 0}, "cases: "),
        (kp.Conv, {"allow": "padding"}, "allow: "),
        (kp.Conv, {"tensors": "jax"}, "tensors: "),
        (kp.Pool, {"kind": "avg", "dtypes": "int8"}, "no Pool fits.*dtypes"),
        (kp.TopK, {"k": 9, "shapes": [(4,)]}, "no TopK fits.*k: "),
    ],
)
def test_bad_keywords_are_named(op, keywords, words):
    with pytest.raises(kp.InvalidArgument, match=words):
        kp.sweep(relu, op, **keywords)


def test_a_sweep_that_where_empties_does_not_pass():
    result = kp.sweep(relu, RELU, where=lambda op, a: False, shapes=[(1,)])
    assert not result
    assert "`where` let only 0" in str(result)


def test_a_sweep_that_where_thins_does_not_pass():
    calls = itertools.count()
    result = kp.sweep(relu, RELU, where=lambda op, a: next(calls) < 5, shapes=[(1,)])
    assert (bool(result), result.ran) == (False, 5)
    assert "a pass needs 20 to run" in str(result)


@pytest.mark.parametrize(
    ("takes", "cases", "passed", "ran", "skipped"),
    [
        (lambda call: call % 4 == 3, 30, True, 30, 90),
        (lambda call: call >= 150, 3, True, 3, 150),
        pytest.param(lambda call: call < 2, 200, False, 2, 2000, marks=pytest.mark.slow),
        (lambda call: call < 19, 200, False, 19, 2000),
        (lambda call: call < 20, 200, True, 20, 2000),
        pytest.param(lambda call: call < 4, 5, False, 4, 2000, marks=pytest.mark.slow),
        (lambda call: False, 5, False, 0, 200),
    ],
)
def test_skipped_cases_are_drawn_again_and_a_pass_needs_enough(takes, cases, passed, ran, skipped):
    calls = itertools.count()

    def choosy(op, a):
        if not is_warm_up(a) and not takes(next(calls)):
            raise NotImplementedError
        return relu(op, a)

    result = kp.sweep(choosy, RELU, cases=cases, shapes=[(8,)], specials=False, deterministic=False)
    assert (bool(result), result.ran, result.skipped) == (passed, ran, skipped)


@pytest.mark.parametrize("last_call", [10, 23], ids=["while sweeping", "while shrinking"])
def test_an_interrupt_goes_on_up_and_shows_what_had_run(last_call):
    calls = itertools.count()

    def wrong(op, a):
        if not is_warm_up(a) and next(calls) == last_call:
            raise KeyboardInterrupt
        return a - 1

    with pytest.raises(KeyboardInterrupt) as stop:
        kp.sweep(wrong, RELU, cases=22, shapes=[(8,)], deterministic=False)
    shown = "".join(traceback.format_exception(stop.value))
    assert f"FAIL: {min(last_call, 22)} Elementwise cases ran" in shown
    assert "To reproduce" in shown


def test_the_bias_follows_the_kernels_signature():
    assert kp.sweep(lambda op, x, w: numpy_kernels.conv(op, x, w), kp.Conv, cases=10)
    assert kp.sweep(lambda op, x, w, bias: numpy_kernels.conv(op, x, w, bias), kp.Conv, cases=10)


def raises(op, a):
    if a.size > 40:
        raise IndexError("out of bounds")
    return relu(op, a)


def in_place(op, a):
    return np.maximum(a, 0, out=a)


def flickers(op, a, calls=itertools.count()):  # noqa: B008
    """Both answers are right: they differ in the sign of zero."""
    return np.where(a < 0, a.dtype.type(-0.0 if next(calls) % 2 else 0.0), a)


@pytest.mark.parametrize(
    ("kernel", "words", "raised"),
    [
        (raises, "raised IndexError: out of bounds (test_sweep.py, line", IndexError),
        (in_place, "changed its input a", AssertionError),
        (flickers, "two different answers", AssertionError),
        (lambda op, a: None, "got None", kp.InvalidArgument),
        (lambda op, a: sys.exit(0), "raised SystemExit", SystemExit),
    ],
)
def test_misbehaviour_is_reported_as_such(kernel, words, raised):
    result = kp.sweep(kernel, RELU, cases=30, ndim=1)
    [failure] = result.failures
    assert not result
    assert words in str(result)
    assert failure.error is not None
    assert failure.inputs[0].size <= 41
    with pytest.raises(raised):
        exec(failure.snippet, {"kernel": kernel, kernel.__name__: kernel})


def test_two_right_answers_can_be_accepted():
    assert kp.sweep(flickers, RELU, cases=30, deterministic=False)


def test_allow_and_client_pass_through():
    def narrow(op, a):
        return relu(op, a).astype(np.float16)

    keywords = {"cases": 10, "dtypes": "float32", "specials": False}
    assert kp.sweep(narrow, RELU, **keywords).failures[0].report.verdict == "imprecise"
    with kp.Client(shared_server().target) as client:
        assert kp.sweep(narrow, RELU, allow=["narrow_output"], client=client, **keywords)


def test_shrinking_leaves_no_files_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert kp.sweep(raises, RELU, cases=30).failures
    assert not os.listdir()  # noqa: PTH208
