"""What the command line has for crashes and slow simulators, and its ways to say what a kernel supports."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.cli import assert_refused, finish, kernelproof, started
from tests.support.servers import ROOT

COPY = "cp {case}/expected.bin {case}/actual.bin"
RELU = ["-e", "relu", "--dtype", "float32", "--cases", "6"]
BUGS = "tests.support.shipped_bugs"


@pytest.fixture(autouse=True)
def _finding_the_kernels(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT), *sys.path])


def generated(*flags):
    assert kernelproof("cases", "--op", "conv", "--cases", "12", *flags).code == 0
    return [json.loads(path.read_text()) for path in Path("cases").glob("*/manifest.json")]


def test_a_repeated_flag_offers_choices():
    cases = generated(
        "--ndim", "1", "--stride", "1", "--stride", "4", "--filter-size", "2", "--filter-size", "9", "--layout", "NCW"
    )
    assert {case["op"]["stride"][0] for case in cases} == {1, 4}
    assert {case["inputs"][1]["shape"][2] for case in cases} == {2, 9}


def test_each_input_may_have_its_shape():
    cases = generated("--shape", "1x6x9:4x3x2", "--no-bias")
    assert {str([entry["shape"] for entry in case["inputs"]]) for case in cases} == {"[[1, 6, 9], [4, 3, 2]]"}


def test_a_condition_narrows_the_sizes():
    cases = generated("--where", "x[3] % 8 == 0 and op.groups == 1")
    assert {(case["inputs"][0]["shape"][3] % 8, case["op"]["groups"]) for case in cases} == {(0, 1)}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--where", "open('ran', 'w')"], "--where"),
        (["--where", "op.__class__"], "--where"),
        (["--where", "a[0] =="], "--where"),
        (["--where", "a % 8 == 0"], "cannot evaluate"),
        (["--filter-size", "3"], "filter_size"),
        (["--resume"], "--output"),
        (["--strided"], "only for a KERNEL"),
    ],
)
def test_bad_options_are_named(flags, words):
    assert_refused(kernelproof("sweep", "--exec", COPY, *RELU, *flags), words)


def test_a_crash_is_shrunk_in_new_processes():
    shapes = ["--shape", "7", "--shape", "4000", "--shape", "5000"]
    finished = kernelproof("sweep", f"{BUGS}:aborts", *RELU, *shapes, "--jobs", "2", "--json")
    [failure] = finished.json["failures"]
    assert (finished.code, finished.json["ran"], failure["inputs"][0]["shape"]) == (1, 6, [4000])
    assert (
        failure["error"] == "the kernel's process crashed with SIGABRT; it last printed:\nassertion failed: n <= 3000"
    )
    assert failure["notes"] == {}


def test_the_memory_flags_reach_the_kernel_and_the_page_shows_the_failure():
    flags = ["--out", "--strided", "rows", "--shape", "5", "--no-shrink", "--html", "r.html"]
    assert_refused(kernelproof("sweep", f"{BUGS}:writes_past_its_output", *RELU, *flags), "guard after out", code=1)
    assert "== before, &#34;a guard was overwritten" in Path("r.html").read_text()


def test_jobs_change_no_result_and_a_failure_keeps_its_files():
    command = f"echo >> calls; echo waves > {{case}}/trace.vcd; [ $(wc -c < {{case}}/a.bin) -lt 400 ] && {COPY}"
    flags = ["sweep", "--exec", command, *RELU, "--no-shrink", "--no-deterministic", "--json"]
    one, three = (kernelproof(*flags, "--jobs", jobs, "-o", jobs).json for jobs in "13")
    assert (one["failed"], one["failures"][0]["problem"]) == (three["failed"], three["failures"][0]["problem"])
    assert len(Path("calls").read_text()) == 12
    assert Path("3/0001-elementwise/trace.vcd").read_text() == "waves\n"


def test_a_killed_sweep_goes_on_where_it_was():
    command = f"echo >> calls; [ $(wc -l < calls) = 4 ] && kill -KILL $PPID; {COPY}"
    flags = ["sweep", "--exec", command, *RELU, "--no-deterministic", "-o", "kept"]
    with started(*flags) as process:
        assert finish(process).code < 0
    assert_refused(kernelproof(*flags), "add --resume")
    assert_refused(kernelproof(*flags, "--resume", "--ulps", "2"), "expected the ulps")
    assert_refused(kernelproof(*flags, "--resume"), "6 Elementwise cases ran", code=0)
    assert (len(Path("calls").read_text()), list(Path("kept").iterdir())) == (7, [])


def test_a_case_folder_can_be_marked_as_skipped():
    assert kernelproof("cases", *RELU, "--cases", "2").code == 0
    first, second = sorted(Path("cases").glob("0*"))
    shutil.copy(first / "expected.bin", first / "actual.bin")
    (second / "skipped").write_text("too slow\n")
    assert_refused(kernelproof("verify", "cases"), "too slow", "1 passed, 1 skipped", code=0)
    (second / "actual.bin").touch()
    assert_refused(kernelproof("verify", "cases"), "too short", code=1)
