"""Faults on the sweep's problems, which take in every op parameter: each must end in a report."""

import itertools
import json

import numpy as np
import pytest

import kernelproof as kp
from benchmarks.scorecard.faults import in_storage
from kernelproof._report import IMPRECISE_KINDS
from kernelproof._sweep.cases import generate
from kernelproof._sweep.space import make_space

CPU = kp.Client("local", device="cpu")


def spoiled(values, rng):
    wide = values.astype(np.float64)
    typical = np.abs(wide[np.isfinite(wide)]).mean()
    for level in 10 ** rng.uniform(-7, 0, 4):
        noise = level * rng.standard_normal(wide.shape) * (wide if rng.random() < 0.5 else typical)
        yield (wide + noise * (rng.random(wide.shape) < rng.choice([1, 1, 0.05]))).astype(values.dtype)
    yield wide.astype(np.float16).astype(values.dtype)
    yield np.frombuffer(rng.bytes(values.nbytes), values.dtype).reshape(values.shape)
    if values.ndim and "float" in values.dtype.name:
        yield from (faulty for _, _, faulty in in_storage(values, rng) if rng.random() < 0.3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op_type", [kp.Conv, kp.Pool, kp.Elementwise, kp.TopK])
@pytest.mark.parametrize(("seed", "count"), [(0, 10), pytest.param(1, 1500, marks=pytest.mark.slow)])
def test_a_fault_on_any_problem_ends_in_a_report(op_type, seed, count):
    rng = np.random.default_rng(seed)
    for case in itertools.islice(generate(make_space(op_type), seed), count):
        op, inputs = case.signature.op, case.inputs()
        right = CPU.run(op, *inputs)
        values, *indices = right if isinstance(right, tuple) else (right,)
        for faulty in spoiled(values, rng):
            allow = [kind for kind in IMPRECISE_KINDS if rng.random() < 0.25]
            report = kp.verify(op, *inputs, actual=(faulty, *indices), allow=allow)
            assert json.loads(report.to_json())["verdict"] == report.verdict
            assert not (report.passed and report.stats.mismatches), case
            assert report.passed == all(finding.severity == "note" for finding in report.findings), case
