"""Release 0.1.0 (commit d4d1aaf) wrote data/cases from data/problems.json. Neither may ever change."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.cli import assert_refused, kernelproof

DATA = Path(__file__).with_name("data")


@pytest.mark.parametrize("source", ["problems.json", "cases/0001-conv/manifest.json"])
def test_its_json_problems_run(source):
    assert kernelproof("check", DATA / source, "--device", "cpu").code == 0


def test_its_case_folders_are_judged(tmp_path):
    cases = shutil.copytree(DATA / "cases", tmp_path / "cases")
    for expected in cases.glob("*/expected*.bin"):
        shutil.copy(expected, expected.with_name(expected.name.replace("expected", "actual")))
    assert_refused(kernelproof("verify", cases), "PASS: 4 passed", code=0)
    (cases / "0002-pool/actual_indices.bin").write_bytes(bytes(48))
    assert_refused(kernelproof("verify", cases), "3 passed, 1 wrong", code=1)


def test_a_kernel_that_read_its_cases_finds_the_same_in_ours(tmp_path):
    assert kernelproof("cases", DATA / "problems.json", "-o", tmp_path).code == 0
    stored = sorted((DATA / "cases").glob("*/*"))
    assert len(stored) == 21
    for old in stored:
        new = tmp_path / old.relative_to(DATA / "cases")
        if old.suffix == ".json":
            assert json.loads(old.read_text()).items() <= json.loads(new.read_text()).items()
        else:
            assert new.read_bytes() == old.read_bytes(), new
