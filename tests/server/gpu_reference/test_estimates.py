"""Under a sampled bound the GPU passes only what the CPU would, and leaves the rest to it."""

import functools

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelproof as kp
from kernelproof_server.compare.ratio_codes import decode_ratios
from kernelproof_server.families.sampled import GAIN, sigmas_for
from kernelproof_server.gpu_reference import reference, sampled
from kernelproof_server.gpu_reference.scan import scan
from kernelproof_server.ops.table import rules_for
from tests.support.kernels import signature
from tests.support.marks import slowly

CPU = kp.Client("local", device="cpu")
SLOW = pytest.mark.slow
ROW_OPS = [kp.Softmax(), kp.LayerNorm(), kp.Softmax(0), kp.Softmax(log=True), kp.RMSNorm()]


def normal(*shape, dtype="float32", seed=0):
    return kp.Fill("normal", shape, dtype, seed=seed).array()


def row_inputs(op, x):
    return [x, *(normal(x.shape[-1], dtype=x.dtype, seed=1 + slot) for slot in range(len(op._optional_inputs)))]


@pytest.fixture
def judged(to_gpu):
    """Returns the report of a default call on GPU tensors, having checked that its findings are the CPU's."""

    def judge(op, *inputs, actual, **options):
        outputs = actual if isinstance(actual, tuple) else (actual,)
        ours = kp.verify(op, *map(to_gpu, inputs), actual=tuple(map(to_gpu, outputs)), **options)
        theirs = kp.verify(op, *inputs, actual=outputs, **options)
        assert (ours.verdict, ours.findings) == (theirs.verdict, theirs.findings)
        assert ours.stats.rms_error == pytest.approx(theirs.stats.rms_error, rel=1e-4)
        assert theirs.stats.resolution / 4 <= ours.stats.resolution <= theirs.stats.resolution * 1.1
        return ours

    return judge


@pytest.mark.parametrize("op", [*ROW_OPS[:2], *slowly(*ROW_OPS[2:])], ids=repr)
def test_rows(judged, monkeypatch, op):
    monkeypatch.setattr(reference, "PART", 600)
    inputs = row_inputs(op, normal(7, 5, 70))
    right = CPU.run(op, *inputs)
    assert judged(op, *inputs, actual=right).reference == "gpu"
    assert kp.verify(op, *inputs, actual=right, reference="both").reference == "both"
    assert not judged(op, *inputs, actual=right * np.float32(1 + 2**-14))


@pytest.mark.slow
@pytest.mark.parametrize("op", ROW_OPS, ids=repr)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", bfloat16], ids=lambda dtype: np.dtype(dtype).name)
@pytest.mark.parametrize("length", [2, 9, 3000])
def test_errors_of_every_size_get_the_verdict_of_the_cpu(to_gpu, op, dtype, length):
    x, noise = normal(6000 // length, length, dtype="float64"), normal(6000 // length, length, dtype="float64", seed=9)
    on_gpu = 0
    for data in (x, x * 30, x + 100, np.rint(x), x * 1e-4):
        inputs = row_inputs(op, data.astype(dtype))
        exact = CPU.run(op, *(tensor.astype(np.float64) for tensor in inputs))
        error = noise * (np.abs(exact) + 1e-3 * np.abs(exact).mean()) * (2.0**-54 if dtype == "float64" else 2.0**-26)
        for size in 2.0 ** np.arange(22):
            actual = (exact + size * error).astype(dtype)
            ours = kp.verify(op, *map(to_gpu, inputs), actual=to_gpu(actual))
            if ours.reference == "cpu":
                break
            on_gpu += 1
            assert ours.findings == kp.assert_correct(op, *inputs, actual=actual).findings
    assert on_gpu


def test_masks_pass_and_weak_bounds_are_left_to_the_cpu(judged):
    x = normal(6, 70)
    x[:, 40:] = x[2] = -np.inf
    assert judged(kp.Softmax(), x, actual=CPU.run(kp.Softmax(), x)).reference == "gpu"
    for x in (normal(6, 70) * np.float32(1e19), normal(6, 70) + np.float32(3e6)):
        assert judged(kp.LayerNorm(), x, actual=CPU.run(kp.LayerNorm(), x)).reference == "cpu"


def attention(op, q, k, v, mask=None):
    """Returns the reference's own answer, rounded to the type that is due."""
    call = signature(op, q, k, v, *([] if mask is None else [mask]))
    rules = rules_for(call, [q, k, v, mask])
    each = (rules.of_output(name) for name in call.output_names)
    return tuple(one.formula().exact(one.roundings).astype(one.signature.outputs[0].dtype) for one in each)


@pytest.mark.parametrize(
    ("op", "mask", "part"),
    [
        (kp.Attention(causal="bottom_right", window=9, return_lse=True), None, 250),
        pytest.param(kp.Attention(layout="bshd", softcap=3.0), normal(4, 1, 20, dtype="float16"), 250, marks=SLOW),
        pytest.param(kp.Attention(scale=0.1), normal(2, 1, 6, 20) > -1, 1 << 20, marks=SLOW),
    ],
)
def test_attention(judged, monkeypatch, op, mask, part):
    monkeypatch.setattr(reference, "PART", part)
    shapes = (2, 4, 6, 8), (2, 2, 20, 8), (2, 2, 20, 5)
    inputs = [normal(*shape, dtype="float16", seed=seed) for seed, shape in enumerate(shapes)]
    inputs = [tensor.swapaxes(1, 2) if op.layout == "bshd" else tensor for tensor in inputs]
    inputs += [] if mask is None else [mask]
    right, *lse = attention(op, *inputs)
    assert judged(op, *inputs, actual=(right, *lse)).reference == "gpu"
    assert not judged(op, *inputs, actual=(right * np.float16(1.02), *lse))
    assert not lse or not judged(op, *inputs, actual=(right, lse[0] + np.float32(0.01)))


def sigmas_over_floor(monkeypatch, op, inputs):
    """Returns each element's sigma from 128 runs over the GPU's floor, read off the ratios of errors of one sigma."""
    call = signature(op, *inputs)
    rules = rules_for(call, [*inputs, None][: len(call.inputs)])
    formula, codes = rules.formula(), np.zeros(rules.shape, np.uint16)
    sigma = np.sqrt(np.mean([formula.spread(rules.roundings, GAIN, seed).sigma ** 2 for seed in range(8)], axis=0))
    monkeypatch.setattr(sampled, "scan", functools.partial(scan, codes=codes))
    kp.verify(op, *inputs, actual=formula.exact(rules.roundings) + sigma, reference="gpu")
    return (decode_ratios(codes) * sigmas_for(codes.size))[sigma > 2.0**-100]


@pytest.mark.slow
@pytest.mark.parametrize("op", [*ROW_OPS, kp.Attention(causal=True)], ids=repr)
@pytest.mark.parametrize("dtype", ["float32", bfloat16], ids=lambda dtype: np.dtype(dtype).name)
def test_the_floor_lies_under_the_sampled_sigma(to_gpu, monkeypatch, op, dtype):
    is_attention = isinstance(op, kp.Attention)
    for length in (2, 5, 300):
        x = normal(1200 // length, length)
        for data in (x, x * 8, x + 50, x / 1000, *[np.rint(x)] * (not is_attention)):
            data = data.astype(dtype)
            inputs = row_inputs(op, data)
            if is_attention:
                inputs = [normal(1, 1, *x.shape, dtype=dtype, seed=seed) for seed in (1, 2)] + [data[None, None]]
            assert sigmas_over_floor(monkeypatch, op, inputs).min() > 0.6
