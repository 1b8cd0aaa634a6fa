"""The GPU reference reports what the CPU's does: on a GPU, and from the same CUDA source run on the CPU."""

import dataclasses
import functools

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelproof as kp
from benchmarks.scorecard import correct
from benchmarks.scorecard.references import judge_twice
from kernelproof._expression import ARITY
from kernelproof_cli.suite import built_in_suite, reference_cases
from kernelproof_server.gpu_reference import reference, views
from kernelproof_server.numerics.functions import FUNCTIONS
from tests.support.expressions import FORKS, notes, passing, ties_away, with_zero_region
from tests.support.marks import slowly
from tests.support.reference import random_conv, random_pool

CPU = kp.Client("local", device="cpu")
SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, -1e-40, 1.0, -1.0, 0.5, 3e38, -3e38, 88.8, -104.0, 1e-6, 21.0]


def normal(*shape, dtype="float32", seed=0):
    return kp.Fill("normal", shape, dtype, seed=seed).array()


def channels_last(op, *inputs):
    moved = [np.moveaxis(tensor, 1, -1) if np.ndim(tensor) > 1 else tensor for tensor in inputs]
    return dataclasses.replace(op, layout="channels_last"), *moved


@pytest.fixture
def same_report(to_gpu):
    """Checks that the GPU did the scan, and that its report is the CPU's. The output is the CPU kernel's by default."""

    def check(op, *inputs, actual=None, by_cpu=False, **options):
        actual = CPU.run(op, *inputs, out_dtype=options.get("out_dtype")) if actual is None else actual
        outputs = actual if isinstance(actual, tuple) else (actual,)
        placed, results = ([None if x is None else to_gpu(x) for x in part] for part in (inputs, outputs))
        ours = kp.verify(op, *placed, actual=tuple(results), reference="gpu", **options)
        assert by_cpu in (None, ours.reference == "cpu")
        theirs = kp.verify(op, *inputs, actual=outputs, **options)
        assert (ours.verdict, ours.device.kind) == (theirs.verdict, "cuda" if ours.reference == "gpu" else "cpu")
        assert [finding.kind for finding in ours.findings] == [finding.kind for finding in theirs.findings]
        if theirs.stats and outputs[0] is not None and outputs[0].dtype != np.float64:
            assert_alike(ours, theirs)
        return ours

    return check


def assert_alike(ours, theirs):
    stats, due = dataclasses.asdict(ours.stats), dataclasses.asdict(theirs.stats)
    for figures in (stats, due):  # the references' last bits decide whether an error is exactly 0
        figures["ulp_histogram"]["<=0.5"] += figures["ulp_histogram"].pop("0")
    assert stats.pop("ulp_histogram") == pytest.approx(due.pop("ulp_histogram"), abs=due["count"] // 500)
    assert stats == pytest.approx(due, rel=1e-4, abs=1e-300, nan_ok=True)
    if len({abs(element.actual - element.expected) for element in theirs.worst}) == 8:
        assert ours.worst[0].bound == pytest.approx(theirs.worst[0].bound, rel=1e-4, nan_ok=True) or not ours
    assert len(ours.worst) == len(theirs.worst)
    if theirs.error_map is not None:
        assert dataclasses.astuple(ours.error_map)[1:3] == dataclasses.astuple(theirs.error_map)[1:3]
        np.testing.assert_allclose(
            ours.error_map.max_bound_ratio, theirs.error_map.max_bound_ratio, rtol=0.07, atol=1e-6
        )
        for axis, other in zip(ours.error_map.axes, theirs.error_map.axes, strict=True):
            np.testing.assert_allclose(*(dataclasses.astuple(each)[2:] for each in (axis, other)), rtol=0.07, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_conv(same_report, seed):
    op, inputs = random_conv(seed)
    inputs = [None if tensor is None else tensor.astype(np.float32) for tensor in inputs]
    assert same_report(op, *inputs)
    assert same_report(*channels_last(op, *inputs))


def test_conv_with_many_filters_long_sums_and_an_epilogue(same_report):
    x, w = normal(2, 20, 9, 70, dtype="float16"), normal(37, 20, 3, 3, dtype="float16", seed=1)
    assert same_report(kp.Conv(epilogue="relu(y + a)"), x, w, normal(37), normal(37, 1, 68, dtype="float16"))


@pytest.mark.parametrize("kind", ["max", "min", "absmax", "avg", "sum"])
def test_pool(same_report, kind):
    for seed in range(6):
        op, x = random_pool(seed, kind, return_indices=kind not in ("avg", "sum"))
        assert same_report(op, x.astype(np.float32))
        assert same_report(*channels_last(op, x.astype(np.float32)))
    assert same_report(kp.Pool(kind, None), normal(2, 3, 5, 131))
    assert same_report(kp.Pool(kind, 2**30, 2**29, 2**29), normal(2, 3, 9, 70))


@pytest.mark.parametrize("part", [10, *slowly(3, 45, 300)])
def test_windows_in_parts(same_report, monkeypatch, part):
    monkeypatch.setattr(reference, "PART", part)
    x = normal(1 + part // 100, 2, 6, 7)
    for problem in (
        (kp.Conv(2, 1, groups=2), x, normal(8, 1, 3, 3, seed=1)),
        (kp.Conv(padding=1, groups=2), x, normal(2, 1, 3, 3, seed=1)),
        (kp.Pool("avg", 3, 2, 1, count_include_pad=False), x),
        (kp.Pool("max", 2, 1, return_indices=True), x),
    ):
        assert same_report(*problem)
        assert same_report(*channels_last(*problem))


@pytest.mark.parametrize("scale", [1, 2.0**40, *slowly(2.0**-50)])
def test_norms_of_any_size_and_sums_in_slices(same_report, scale):
    x, w = normal(5, 1100) * np.float32(scale), normal(1100, 30, seed=1) * np.float32(scale)
    assert same_report(kp.Matmul(), x, w)


@pytest.mark.parametrize("dtype", ["float16", *slowly("float32")])
def test_stated_ulps(same_report, dtype):
    a = normal(900, dtype=dtype)
    off = (CPU.run(kp.Elementwise("neg"), a).view(f"i{a.itemsize}") + np.int16(3)).view(dtype)
    assert same_report(kp.Elementwise("neg"), a, actual=off, ulps=6)
    assert not same_report(kp.Elementwise("neg"), a, actual=off, ulps=2)


@pytest.mark.parametrize("op", [kp.TopK(5), kp.TopK(3, 1, largest=False), kp.TopK(2, 0, sorted=False)], ids=repr)
def test_topk(same_report, op):
    x = np.rint(normal(4, 9, 300) * 8)
    x.flat[::37] = np.resize(SPECIALS[:5], x.flat[::37].size)
    assert same_report(op, x)
    assert same_report(op, x.transpose(1, 0, 2))
    assert same_report(op, np.nan_to_num(x, posinf=9, neginf=-9).astype(np.int8))


def test_elementwise_with_broadcasts_and_special_values(same_report):
    a = np.concatenate([normal(200) * 4, np.array(SPECIALS, np.float32)])
    with np.errstate(all="ignore"):
        assert same_report(kp.Elementwise("silu(a) * b"), a.astype("f2")[:, None], a.astype("f2"))
    assert same_report(kp.Elementwise("a + b"), np.float32(1), np.float32(2))


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in ("add", "silu")])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", bfloat16], ids=lambda dtype: np.dtype(dtype).name)
@pytest.mark.slow
def test_every_function(same_report, name, dtype):
    extra = {"leaky_relu": ", 0.1", "elu": ", 1.5", "clip": ", -1, 2"}.get(name, ", b" * (ARITY[name] - 1))
    with np.errstate(all="ignore"):
        a = np.concatenate([normal(100) * 4, SPECIALS]).astype(dtype)
    inputs = (a[:, None], a) if "b" in extra else (a,)
    test = " > 1" if name == "where" else ""
    by_cpu = None if name in ("lt", "le", "gt", "ge", "eq", "ne") else False  # Their outputs are booleans.
    assert same_report(kp.Elementwise(f"{name}(a{test}{extra})"), *inputs, by_cpu=by_cpu)
    # The largest special values overflow in this step, and only the CPU follows both sides of an overflow.
    assert same_report(kp.Elementwise(f"{name}(a * 3{test}{extra})"), *inputs, by_cpu=None)


def test_a_failure_is_explained(same_report):
    op, x, w = kp.Conv(padding=1), normal(2, 4, 20, 70), normal(5, 4, 3, 3, seed=1)
    assert same_report(op, x, w, actual=CPU.run(op, x, w[..., ::-1, ::-1])).findings[0].kind == "filter_flipped"
    y = CPU.run(op, x, w)
    y[1, 2, 3, 4], y[0, 1, 19, 69], y[1, 4, 0, 0] = np.nan, np.inf, 99
    report = same_report(op, x, w, actual=y)
    assert {element.index for element in report.worst[:3]} == {(1, 2, 3, 4), (0, 1, 19, 69), (1, 4, 0, 0)}


def test_the_classic_rule_and_notes(same_report):
    a = np.abs(normal(300))
    assert [note.kind for note in same_report(kp.Elementwise("relu"), a, atol=9).findings] == ["weak_inputs"] * 2
    assert not same_report(kp.Elementwise("relu"), a, actual=a * np.float32(1.01), rtol=1e-3)
    a[-1] = -0.0
    assert same_report(kp.Elementwise("abs"), a, actual=a.copy()).findings[-1].kind == "signed_zero"


def test_integer_data_has_no_slack(same_report):
    x, w = np.rint(normal(1, 40, 30) * 3), np.rint(normal(2, 40, 3, seed=1) * 3)
    y = CPU.run(kp.Conv(), x, w)
    y[0, 1, 7] = np.nextafter(y[0, 1, 7], np.float32(np.inf))
    assert not same_report(kp.Conv(), x, w, actual=y)
    x[0, -1, 7] += 0.5**10
    assert same_report(kp.Conv(), x, w, actual=np.nextafter(CPU.run(kp.Conv(), x, w), np.float32(np.inf)))


@pytest.mark.parametrize("fault", ["repeated", "out of range", "unsorted", "left out"])
def test_wrong_topk_indices(same_report, fault):
    x = normal(3, 5000)
    indices = np.argsort(-x)[:, :5].copy()
    row = {"repeated": [0, 1, 2, 3, 3], "unsorted": [0, 2, 1, 3, 4], "left out": [0, 1, 2, 3, 5]}.get(fault, range(5))
    indices[1] = np.argsort(-x[1])[row]
    values = np.take_along_axis(x, indices, 1)
    indices[1, 4] += 5000 * (fault == "out of range")
    assert not same_report(kp.TopK(5), x, actual=(values, indices), by_cpu=True)


@pytest.mark.parametrize("shift", [1, 8, -99, 99])
def test_wrong_pool_indices(same_report, shift):
    op, x = kp.Pool("max", 2, return_indices=True), normal(2, 2, 6, 4)
    x[1, 1, 2:4] = x[1, 1, :2]
    values, indices = CPU.run(op, x)
    indices[1, 1, 0, 0] += shift
    assert not same_report(op, x, actual=(values, indices), by_cpu=True)


def test_what_the_cpu_settles(same_report):
    cancelling = np.concatenate([np.full(2000, 1.1), np.full(2000, -1.1)]).astype(np.float32).reshape(1, 1, -1)
    assert same_report(
        kp.Pool("sum", None), cancelling, actual=cancelling.cumsum(-1)[..., -1:] + np.float32(0.05), by_cpu=True
    )
    big = np.array([2**60, 2**60 + 1])
    assert not same_report(kp.TopK(1), big, actual=(big[[0]], np.array([0])), by_cpu=True)
    huge = normal(1, 2, 9, dtype="float64") * 1e200
    assert not same_report(kp.Pool("sum", 3), huge, actual=CPU.run(kp.Pool("sum", 3), huge) * 1.001, by_cpu=True)
    x = np.random.default_rng(1).standard_normal((1, 4, 25))
    assert not same_report(kp.Pool("sum", None), x, actual=x.cumsum(-1)[..., -1:], atol=0, by_cpu=True)
    assert same_report(kp.TopK(1), normal(0, 4), by_cpu=True)
    assert not same_report(kp.Elementwise("neg"), normal(4), actual=normal(5), by_cpu=True)


def test_a_pass_leaves_the_tensors_on_the_gpu(to_gpu, monkeypatch):
    x, w = np.rint(normal(2, 32, 9, 9) * 99), normal(4, 32, 3, 3, seed=1)
    problems = [(kp.Conv(), x, w, normal(4)), (kp.Pool("max", 3, 2, 1), np.abs(x)), (kp.TopK(2), x)]
    monkeypatch.delattr(views.View, "host")
    for op, *inputs in problems:
        assert kp.Client("local").check(op, *map(to_gpu, inputs), reference="gpu")


def test_the_suite_compares_the_references_in_full(to_gpu):
    cases = reference_cases(built_in_suite())
    assert sum(case.name.startswith("ck/conv device") for case in cases) == 5
    cases = cases[:6] + cases[-3:-2] if isinstance(to_gpu(1.0), kp._cuda_tensors.CudaTensor) else cases
    for case in cases:
        report = kp.Client("local").check(case.op, *case.inputs, out_dtype=case.out_dtype, reference="both")
        assert (report.verdict, report.reference) == ("pass", "both"), case.name


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_the_scorecard(to_gpu, seed):
    pairs = judge_twice(seed, to_gpu, [correct.loops])
    assert [on_gpu[0] for _, _, on_gpu in pairs] == [on_cpu[0] for _, on_cpu, _ in pairs]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_regrouped_chains_and_narrow_steps(same_report, dtype):
    a, b, c = (normal(3000, dtype=dtype, seed=seed) for seed in range(3))
    assert same_report(kp.Elementwise("(a + b) * c"), a, b, c, actual=a * c + b * c)
    assert same_report(kp.Elementwise("sigmoid"), a, actual=1 / (1 + np.exp(-a)), allow="narrow_steps")


@pytest.mark.parametrize("epilogue", ["y * rsqrt(y * y + 1e-12)", "1 / y"])
def test_a_zero_region_at_a_pole(same_report, epilogue):
    op, (x, w) = kp.Conv(epilogue=epilogue), with_zero_region(np.float16)
    actual = CPU.run(op, x, w)
    assert same_report(op, x, w, actual=actual)
    actual[0, 1, 2, 2] = 12345
    assert same_report(op, x, w, actual=actual, by_cpu=epilogue != "1 / y").verdict == "wrong"


def test_unlimited_bounds_are_counted(same_report):
    a = np.arange(-2.0, 300, dtype=np.float32)
    assert notes(same_report(kp.Elementwise("1 / (a + 3 - 1)"), a)) == {"weak_bound": {"count": 1}}


@pytest.mark.parametrize("case", [FORKS[0], FORKS[12]], ids=lambda case: case.expression)
def test_each_side_of_a_fork_passes_and_nothing_else(same_report, case):
    assert passing(functools.partial(same_report, by_cpu=None), case, 300) == list(map(str, case.right))


def test_only_a_mismatch_at_a_fork_is_left_to_the_cpu(same_report):
    op, a, b = kp.Elementwise("a * a * b"), np.float16([512, 1] * 150), np.float16([2.0**-10] * 300)
    actual = CPU.run(op, a, b)
    assert same_report(op, a, b, actual=actual)
    actual[1] = np.inf
    assert not same_report(op, a, b, actual=actual)
    actual[:2] = np.inf, b[1]
    assert same_report(op, a, b, actual=actual, by_cpu=True)


def test_comparisons(same_report):
    a, b = normal(3000, dtype="float16"), normal(3000, dtype="float16", seed=1)
    assert same_report(kp.Elementwise("a < b"), a, b, actual=a < b)
    assert not same_report(kp.Elementwise("a < b"), a, b, actual=a < 0)
    assert same_report(kp.Elementwise("where(a > 0, log2(a), erfc(a) * exp2(round(b)))"), a, b)


def test_a_cast_sends_ties_to_even(same_report):
    a = 1 + np.arange(512, dtype=np.float32) / 512
    assert same_report(kp.Elementwise("a"), a, out_dtype=bfloat16)
    assert not same_report(kp.Elementwise("a"), a, actual=ties_away(a, bfloat16), out_dtype=bfloat16)


@pytest.mark.parametrize("integer", ["bool", "int16"])
def test_integers_beside_a_float(same_report, integer):
    a, b = normal(30, 40, dtype="float16"), (np.arange(40) % 3 * 1501).astype(integer)
    assert same_report(kp.Elementwise("a * b"), a, b)
    assert not same_report(kp.Elementwise("a * b"), a, b, actual=a.copy())


@pytest.mark.parametrize(
    ("op", "shapes", "part"),
    [
        (kp.Matmul(), [(70, 37), (37, 66), (66,)], 64 * 66),
        (kp.Matmul(True, True), [(3, 1, 150, 5), (2, 9, 150), (5, 1)], 25),
        (kp.Matmul(epilogue="relu(y + a)"), [(3, 140, 20), (20,), (), (3, 1)], 130),
        (kp.Matmul(), [(33,), (33, 30)], 25),
        (kp.Matmul(), [(33,), (33,), ()], 25),
    ],
)
def test_matmul_in_parts(same_report, monkeypatch, op, shapes, part):
    monkeypatch.setattr(reference, "PART", part)
    inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert same_report(op, *inputs)
    assert not same_report(op, *inputs, actual=CPU.run(op, *inputs) + np.float32(1))


@pytest.mark.parametrize("kind", ["mean", "argmin", *slowly("sum", "max")])
def test_reduce(same_report, monkeypatch, kind):
    monkeypatch.setattr(reference, "PART", 700)
    x = normal(6, 40, 150)
    x[1, 2, 3] = np.nan
    for axis in (None, 0, 2) if kind == "argmin" else (None, 0, 2, (0, 2)):
        assert same_report(kp.Reduce(kind, axis, keepdims=axis == 0), x if axis is not None else x[2:])
    op = kp.Reduce(kind, 0)
    assert not same_report(op, x[0], actual=CPU.run(op, x[2]), by_cpu=kind == "argmin")
    assert kp.verify(op, x[0], actual=CPU.run(op, x[0]), reference="both").reference == "both"
