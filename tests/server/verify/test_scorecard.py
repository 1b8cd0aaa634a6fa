"""A quick, seeded part of the scorecard. docs/scorecard.md has the whole."""

import pytest

from benchmarks.scorecard import correct
from benchmarks.scorecard.cases import make_case
from benchmarks.scorecard.rows import run as rows
from benchmarks.scorecard.run import score_cheap_seed
from benchmarks.scorecard.score import score_case

PRODUCTS = 1 << 17


def scored(seeds, sources, with_faults):
    return [outcome for seed in seeds for outcome in score_case(make_case(seed, PRODUCTS), sources, with_faults)]


def test_no_false_alarm_on_plain_loops_or_onnx_runtime():
    outcomes = scored(range(160), [correct.loops, correct.onnx_runtime], with_faults=False)
    assert len(outcomes) > 800
    assert [outcome for outcome in outcomes if outcome.false_alarm] == []


@pytest.mark.torch
def test_no_false_alarm_on_pytorch():
    from benchmarks.scorecard import pytorch

    outcomes = scored(range(160), [pytorch.on_cpu], with_faults=False)
    assert len(outcomes) > 150
    assert [outcome for outcome in outcomes if outcome.false_alarm] == []


@pytest.mark.parametrize(("cases", "kinds"), [(20, 18), pytest.param(56, 22, marks=pytest.mark.slow)])
def test_planted_faults_are_caught_and_named(cases, kinds):
    outcomes = scored(range(cases), [], with_faults=True)
    faults = [outcome for outcome in outcomes if outcome.group in ("wrong", "imprecise")]
    assert len({fault.kind for fault in faults}) >= kinds
    assert sum(fault.verdict != "pass" for fault in faults) >= 0.99 * len(faults)
    assert sum(fault.named for fault in faults) >= 0.95 * len(faults)

    noise = [outcome for outcome in outcomes if outcome.group == "noise"]
    assert len(noise) > cases / 2
    assert [outcome for outcome in noise if outcome.invented] == []

    allowing = [outcome for outcome in outcomes if outcome.group == "allow"]
    beside_allowed = [outcome for outcome in allowing if outcome.multiple in (None, 100) or outcome.height > 4]
    assert len(beside_allowed) > 0.9 * cases
    assert [outcome for outcome in beside_allowed if outcome.verdict == "pass"] == []


@pytest.mark.parametrize("seed", [130151, 130329], ids=["cancelling", "heavy-tailed"])
def test_uneven_data_lends_noise_no_winograd_tiles(seed):
    noise = [outcome for outcome in score_cheap_seed(seed, "simulated") if outcome.group == "noise"]
    assert noise
    assert [outcome for outcome in noise if outcome.invented] == []


@pytest.mark.torch
def test_the_ops_along_rows_raise_no_false_alarm_and_name_their_mistakes():
    outcomes = [outcome for seed in range(10) for outcome in rows.score_seed(seed, ["torch", "own"], with_faults=True)]
    assert [outcome for outcome in outcomes if outcome.kind is None and outcome.verdict == "wrong"] == []
    faults = [outcome for outcome in outcomes if outcome.kind]
    assert sum(fault.named for fault in faults) >= 0.9 * len(faults) > 15
