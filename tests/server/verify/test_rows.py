"""The verdicts on Reduce, Softmax, the norms and Attention."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import kernelproof as kp
from benchmarks.scorecard.rows import written
from kernelproof._dtypes import round_to
from kernelproof_server.ops.rows import formula, rows

F16, BF16 = np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)


def normal(*shape, dtype="float32", seed=0, mean=0.0, std=1.0):
    return kp.Fill("normal", shape, dtype, seed=seed, mean=mean, std=std).array()


def outputs(op, inputs, how=""):
    first, *further = written.compute(op.resolve(*(x.shape for x in inputs)), inputs, how)
    return round_to(first, inputs[0].dtype) if first.dtype.kind == "f" else first, *further


def outcome(op, *inputs, actual, **options):
    report = kp.verify(op, *inputs, actual=actual, **options)
    return report.verdict, next((finding.kind for finding in report.findings if finding.severity != "note"), None)


def with_infinite_start(x):
    x[::2, :40] = -np.inf
    return x


X, AFFINE = normal(12, 100), [normal(100, seed=1), normal(100, seed=2)]
QKV = [normal(1, 4, 20, 16, dtype=F16), *(normal(1, 2, 70, 16, dtype=F16, seed=seed) for seed in (1, 2))]
ATTENTION = kp.Attention(causal="bottom_right", window=60, return_lse=True)
# Each mistake is planted in the first of these problems that has its name, or else in the first of its op.
PROBLEMS = [
    (kp.Reduce("mean", 1), [X], ""),
    (kp.Reduce("sum", 1), [np.ones((2, 4096), F16)], "16-bit accumulator"),
    (kp.Reduce("max", 1), [X - 3], "starts at 0"),
    (kp.Reduce("argmax", 1), [np.round(X)], "other extreme, counts from 1, last of equals"),
    (kp.Softmax(), [X], ""),
    (kp.Softmax(), [X * 40], "no maximum, from the LSE"),
    (kp.Softmax(), [with_infinite_start(X.copy())], "online, from -inf"),
    (kp.LayerNorm(), [X / 100, *AFFINE], ""),
    (kp.LayerNorm(), [X / 10 + 100], "one pass, Welford, scale and shift"),
    (kp.LayerNorm(), [each.astype(F16) for each in (X * 30, *AFFINE)], "squares in float16, rounds before the weight"),
    (kp.RMSNorm(), [X / 100, AFFINE[0]], ""),
    (kp.RMSNorm(), [each.astype(F16) for each in (X * 30, AFFINE[0])], "squares in float16, rounds before the weight"),
    (ATTENTION, QKV, ""),
]


def problem_for(op_type, how):
    own = [problem for problem in PROBLEMS if type(problem[0]) is op_type]
    return next((problem for problem in own if how in problem[2]), own[0])[:2]


@pytest.mark.parametrize(
    ("op_type", "how"), [(op_type, how) for op_type, names in written.CORRECT.items() for how in ("", *names)]
)
def test_a_correct_algorithm_passes(op_type, how):
    op, inputs = problem_for(op_type, how)
    kp.assert_correct(op, *inputs, actual=outputs(op, inputs, how))


@pytest.mark.parametrize(
    ("op_type", "how"), [(op_type, how) for op_type, names in written.MISTAKES.items() for how in names]
)
def test_a_mistake_is_named(op_type, how):
    (op, inputs), kind = problem_for(op_type, how), written.MISTAKES[op_type][how]
    verdict = "imprecise" if kind in ("half_accumulate", "cancellation") else "wrong"
    assert outcome(op, *inputs, actual=outputs(op, inputs, how)) == (verdict, kind)


def test_cancellation_can_be_allowed_and_then_hides_no_other_fault():
    x = np.float32(100 + np.arange(16) / 1000)
    y = (x - x.mean()) / np.sqrt(np.float32(1e-5))  # Nothing is left of the variance.
    assert y[0] == pytest.approx(-2.37, abs=0.01)
    assert outcome(kp.LayerNorm(), x, actual=y) == ("imprecise", "cancellation")
    assert kp.verify(kp.LayerNorm(), x, actual=y, allow="cancellation")
    y[3] += 0.5
    assert not kp.verify(kp.LayerNorm(), x, actual=y, allow="cancellation")


def test_a_common_factor_on_rows_that_could_cancel_is_still_wrong():
    x = X / 10 + 100
    assert outcome(kp.LayerNorm(), x, actual=outputs(kp.LayerNorm(), [x])[0] * 1.05) == ("wrong", "scale")


def test_any_tie_is_right_for_argmax_in_any_integer_type_and_nan_wins():
    x, op = np.float32([[1, 7, 7], [np.nan, 9, np.nan], [0.0, -0.0, -1]]), kp.Reduce("argmax", 1)
    assert kp.verify(op, x, actual=np.int32([2, 2, 1]))
    for indices in ([0, 0, 0], [1, 1, 0], [1, 0, -3], [3, 0, 0]):
        assert outcome(op, x, actual=np.int64(indices)) == ("wrong", "indices")
    assert outcome(op, x, actual=np.float32([1, 0, 0])) == ("wrong", "dtype")


def test_integers_are_compared_exactly():
    x = np.int64([[2**60, 1], [2**60 + 1, 2**60]])
    for op, right in (kp.Reduce("sum", 1), x.sum(1)), (kp.Reduce("max", 1), x.max(1)):
        assert kp.verify(op, x, actual=right)
        assert not kp.verify(op, x, actual=right - [0, 1])


def test_reducing_nothing():
    x = np.zeros((2, 0), np.float32)
    for kind, value in ("sum", 0), ("mean", np.nan):
        np.testing.assert_equal(kp.run(kp.Reduce(kind, 1), x), [value] * 2)
        assert kp.verify(kp.Reduce(kind, 1), x, actual=np.float32([value] * 2))
        assert not kp.verify(kp.Reduce(kind, 1), x, actual=np.float32([1, 1]))


def test_a_row_of_equal_huge_logits_is_still_judged():
    x, y = np.full((2, 8), -1e30, np.float32), np.full((2, 8), 1 / 8, np.float32)
    assert kp.verify(kp.Softmax(), x, actual=y)
    assert not kp.verify(kp.Softmax(), x, actual=y * 1.1)


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_a_softmax_in_16_bit_steps_is_imprecise_though_most_of_it_underflows(dtype):
    x = normal(12, 1000, dtype=dtype, std=40)
    powers = np.exp(x - x.max(-1, keepdims=True))
    y = powers / powers.sum(-1, np.float32, keepdims=True).astype(dtype)
    assert outcome(kp.Softmax(), x, actual=y) == ("imprecise", "narrow_steps")


def test_narrow_steps_that_look_like_stochastic_rounding_pass_once_allowed():
    x = normal(77, 100, dtype=BF16, mean=100)
    shifted = (x - x.max(-1, keepdims=True)).astype(np.float32)
    y = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True).astype(BF16))
    assert kp.verify(kp.Softmax(log=True), x, actual=y.astype(BF16)).verdict == "imprecise"
    assert kp.verify(kp.Softmax(log=True), x, actual=y.astype(BF16), allow="narrow_steps")


def test_inputs_beyond_a_narrower_types_range_are_not_taken_for_cast_down():
    inputs = [X * 1e12, *AFFINE]
    kp.assert_correct(kp.LayerNorm(), *inputs, actual=outputs(kp.LayerNorm(), inputs))


def test_a_norm_whose_squares_overflow_has_no_bound_in_that_row_alone():
    x = X.copy()
    x[0] *= 1e30
    [y] = outputs(kp.RMSNorm(), [x])
    assert [finding.kind for finding in kp.assert_correct(kp.RMSNorm(), x, actual=y).findings] == ["weak_bound"]
    y[1] = 0
    assert not kp.verify(kp.RMSNorm(), x, actual=y)


@pytest.mark.parametrize("layout", ["bhsd", "bshd"])
def test_a_query_with_no_key_gives_zero_and_either_infinity(layout):
    op, inputs = dataclasses.replace(ATTENTION, window=None), [normal(1, 2, size, 8, seed=size) for size in (9, 6, 6)]
    out, lse = outputs(op, inputs)

    def judged(out, lse):
        arranged = [each.transpose(0, 2, 1, 3) if layout == "bshd" else each for each in (*inputs, out)]
        return outcome(dataclasses.replace(op, layout=layout), *arranged[:3], actual=(arranged[3], lse))

    assert judged(out, lse) == judged(out, np.nan_to_num(lse, neginf=np.inf)) == ("pass", None)
    assert judged(out, np.nan_to_num(lse, neginf=0))[0] == "wrong"
    out[:, :, :3] = inputs[2].mean(2, keepdims=True)
    assert judged(out, lse) == ("wrong", "mask")


def test_the_lse_is_judged_alone_or_beside_the_values():
    out, lse = outputs(ATTENTION, QKV)
    assert kp.verify(ATTENTION, *QKV, actual=(None, lse)).stats.count == lse.size
    assert kp.verify(ATTENTION, *QKV, actual=(out, lse)).stats.count == out.size
    report = kp.verify(ATTENTION, *QKV, actual=(out, lse + 0.1))
    assert (report.verdict, report.stats.count, report.findings[0].details["output"]) == ("wrong", lse.size, "lse")
    assert outcome(ATTENTION, *QKV, actual=(out, lse[0])) == ("wrong", "shape")
    assert outcome(ATTENTION, *QKV, actual=out) == ("wrong", "dtype")


def test_a_masked_nan_may_spread_or_not_but_one_in_sight_must():
    op, inputs = kp.Attention(causal=True), [normal(1, 1, 6, 4, seed=seed) for seed in range(3)]
    [skipping] = outputs(op, inputs)
    inputs[2][..., 4, 0] = np.nan
    assert kp.verify(op, *inputs, actual=outputs(op, inputs))
    assert outcome(op, *inputs, actual=skipping) == ("wrong", "nan")
    skipping[..., 4:, 0] = np.nan
    assert kp.verify(op, *inputs, actual=skipping)


@pytest.mark.parametrize("op", [kp.Softmax(0), kp.Softmax(log=True), kp.LayerNorm()], ids=str)
def test_long_rows_and_large_outputs_get_the_same_verdicts(op, monkeypatch):
    for module in (rows, formula):
        monkeypatch.setattr(module, "LONG_ROW", 32)
    monkeypatch.setattr(formula, "_LARGE", 0)
    x = normal(70, 70, dtype=BF16)
    [y] = outputs(op, [x])
    kp.assert_correct(op, x, actual=y)
    y[69, 69] *= 1.25
    assert kp.verify(op, x, actual=y).worst[0].index == (69, 69)
    assert not kp.verify(op, x, actual=y)


@pytest.mark.parametrize(
    ("make", "shapes", "complaint"),
    [
        (lambda: kp.Reduce("prod"), [], "kind: expected one of sum"),
        (lambda: kp.Reduce("sum", ()), [], "axis: expected 1 to 32 axes"),
        (lambda: kp.Reduce("argmax", (0, 1)), [], "axis: expected one axis or None"),
        (lambda: kp.Reduce("sum", (0, -2)), [(2, 3)], "axis: expected each axis"),
        (lambda: kp.Reduce("max", 1), [(2, 0)], "x: expected at least one value"),
        (lambda: kp.Softmax(2), [(2, 3)], "axis: expected -2 to 1"),
        (lambda: kp.RMSNorm(-1), [], "eps: expected a number of at least 0"),
        (kp.LayerNorm, [(2, 3), None, (2,)], r"bias: expected shape \(3,\)"),
        (lambda: kp.Attention(causal="left"), [], "causal: expected one of top_left"),
        (lambda: kp.Attention(window=0), [], "window: expected an integer of at least 1"),
        (kp.Attention, [(2, 3, 4)] * 3, "q: expected a shape of four axes"),
        (kp.Attention, [(1, 3, 5, 4), *[(1, 2, 5, 4)] * 2], "k: expected a number of heads that divides"),
        (kp.Attention, [*[(1, 2, 5, 4)] * 2, (1, 2, 6, 4)], "v: expected a shape that starts as that of k"),
        (kp.Attention, [*[(1, 2, 5, 4)] * 3, (5, 4)], "mask: expected a shape that broadcasts"),
    ],
)
def test_bad_input_is_refused_by_name(make, shapes, complaint):
    with pytest.raises(kp.InvalidArgument, match=complaint):
        make().output_shape(*shapes)
