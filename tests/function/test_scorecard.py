"""A corner of the scorecard on functions, so that it keeps running."""

from types import SimpleNamespace

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.slow]


def test_honest_outputs_pass_and_faults_do_not(monkeypatch):
    from benchmarks.scorecard.functions.score import score
    from benchmarks.scorecard.functions.tables import misjudged

    monkeypatch.setattr("torch.backends.cudnn.allow_tf32", True)  # The scorecard turns it off, and this puts it back.
    records = score("matmul_argmax", "bfloat16", SimpleNamespace(device="cpu", compile=False, faults=1, seed=0))
    assert {record["group"] for record in records} == {"honest", "fault", "zeros"}
    assert not list(filter(misjudged, records))
