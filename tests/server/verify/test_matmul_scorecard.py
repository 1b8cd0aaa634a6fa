from benchmarks.scorecard import matmul as scorecard


def test_a_slice_of_the_scorecard():
    outcomes = [outcome for seed in range(24, 32) for outcome in scorecard.score(seed, ["kernelproof"])]
    faults = [outcome for outcome in outcomes if outcome.planted]
    assert all((outcome.verdict == "pass") == (outcome.planted is None) for outcome in outcomes)
    assert sum(outcome.named for outcome in faults) >= 0.9 * len(faults) > 40
