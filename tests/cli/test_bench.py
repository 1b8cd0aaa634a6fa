import pytest

from kernelproof_cli.bench.problems import group_names, select_problems, with_batch
from kernelproof_cli.bench.results import Row, summarise
from tests.support.cli import kernelproof
from tests.support.kernels import HOPPER, plans
from tests.support.servers import environment


def test_every_problem_has_a_fast_kernel_on_hopper():
    for group, problem in select_problems(group_names()):
        assert "plain" not in next(iter(plans(problem.signature, HOPPER))), (group, problem.name)


def test_a_smaller_batch_keeps_the_weights():
    _, stem = select_problems(["conv-tf32"])[0]
    assert [fill.shape for fill in with_batch(stem, 1 / 8).inputs] == [(8, 224, 224, 3), (64, 7, 7, 3)]


def test_a_failed_row_stays_out_of_the_summary():
    rows = [Row("g", "", "", "", "pass", 1.0, peer, peer, "flops", 0.5) for peer in (2.0, 8.0)]
    (summary,) = summarise([*rows, Row("g", "", "", "", "wrong")])
    assert (summary.mean_speedup, summary.worst_speedup) == (pytest.approx(4), 2)


def test_an_unknown_group_is_a_usage_error():
    result = kernelproof("bench", "cnov")
    assert result.code == 2
    assert "conv-tf32" in result.err


def test_startup_is_compared_with_importing_numpy(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
    (row,) = kernelproof("bench", "startup", "--json").json["host"]
    assert row["advantage"] == row["baseline"] / row["ours"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("group", "count"),
    [
        ("conv-tf32", 11),
        pytest.param("grad-x-bfloat16", 11, marks=pytest.mark.slow),
        pytest.param("matmul-float8", 5, marks=pytest.mark.slow),
    ],
)
def test_each_kernel_is_verified_and_then_timed(group, count):
    result = kernelproof("bench", group, "--shrink", "64", "--json")
    rows = result.json["kernels"]["rows"]
    assert (result.code, len(rows)) == (0, count)
    assert all(row["verdict"] == "pass" and row["seconds"] > 0 for row in rows)
