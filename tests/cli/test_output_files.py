"""No output destroys an input or an older result."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_cli.writing import replacing
from tests.support.cli import assert_refused, finish, kernelproof, started
from tests.support.servers import ROOT

X = np.arange(100, dtype=np.float32)
RUN = ["run", "elementwise", "x.npy", "-e", "relu", "--device", "cpu"]
VERIFY = ["verify", "elementwise", "x.npy", "-e", "relu", "--actual", "x.npy"]
CHECK = ["check", "mb1ic4ih8oc4kh3", "--device", "cpu"]
RELU = ["-e", "relu", "--dtype", "float32", "--cases", "2"]


@pytest.fixture(autouse=True)
def _files(_in_an_empty_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for module in ("k", "helper"):
        sys.modules.pop(module, None)
    np.save("x.npy", X)
    Path("helper.py").write_text("def k(op, a):\n    return a.clip(0)\n")
    Path("k.py").write_text("from helper import k\n")
    assert kernelproof("cases", *RELU, "--seed", "7", "-o", "c").code == 0
    for expected in Path("c").glob("*/expected.bin"):
        shutil.copy(expected, expected.with_name("actual.bin"))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ([*RUN, "-o", "old.npy"], ""),
        ([*RUN, "-o", "old.npz"], ""),
        ([*RUN, "-o", "old.safetensors"], ""),
        ([*RUN, "-o", "old.bin"], ""),
        ([*VERIFY, "--html", "old.html"], "PASS"),
        ([*CHECK, "--junit", "old.xml"], "PASS"),
        (["sweep", "k.py:k", *RELU, "--junit", "old.xml"], "PASS"),
    ],
)
def test_a_write_that_fails_says_so_and_leaves_the_older_file(arguments, printed, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would leave cut-off bytecode for other tests.
    Path(arguments[-1]).write_text("older")
    before = contents()
    with started(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))) as process:
        finished = finish(process)
    assert_refused(finished, f"{arguments[-1]}: cannot write it", printed)
    assert "Wrote" not in finished.out
    assert contents() == before


def test_an_interrupted_write_leaves_the_older_file():
    def write():
        with replacing(Path("x.npy")) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    before = contents()
    with pytest.raises(KeyboardInterrupt):
        write()
    assert contents() == before


def test_a_replaced_file_keeps_its_mode_and_its_symbolic_link():
    Path("real.bin").touch(0o600)
    Path("link.bin").symlink_to("real.bin")
    assert kernelproof(*RUN, "-o", "link.bin").code == 0
    assert Path("link.bin").is_symlink()
    assert (Path("real.bin").read_bytes(), Path("real.bin").stat().st_mode & 0o777) == (X.tobytes(), 0o600)


def test_a_report_can_go_to_a_descriptor():
    with Path("log").open("a") as log, started(*VERIFY, "--junit", "/dev/stdout", stdout=log) as process:
        assert finish(process).code == 0
    assert "</testsuites>\nPASS" in Path("log").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "elementwise", "12:30/x.bin:float32:100", "-e", "neg", "-o", "12:30/x.bin"],
        [*RUN, "-o", "hard.npy"],
        [*RUN, "-o", "soft.npy"],
        [*RUN, "-o", "new/../x.npy"],
        [*VERIFY, "--html", "r", "--junit", "./r"],
        [*VERIFY, "--tls-ca", "k.py", "--html", "k.py"],
        ["verify", "c", "--html", "c/0001-elementwise/actual.bin"],
        ["verify", "c", "--html", "c/0002-elementwise/expected.bin"],
        ["verify", "c", "--junit", "c/manifest.json"],
        ["verify", "c/0001-elementwise", "--junit", "c/0001-elementwise/a.bin"],
        ["check", "c/0001-elementwise/manifest.json", "--html", "c/0001-elementwise/a.bin"],
        ["check", "c/0001-elementwise/manifest.json", "--html", "c/0001-elementwise/manifest.json"],
        ["sweep", "k.py:k", *RELU, "--junit", "k.py"],
        ["sweep", "k:k", *RELU, "--junit", "helper.py"],
        ["sweep", "--exec", "sh -c 'python k.py {case}'", *RELU, "--junit", "k.py"],
        ["sweep", "k:k", *RELU, "-o", "kept", "--junit", "kept/manifest.json"],
    ],
    ids=" ".join,
)
def test_an_output_never_replaces_an_input(arguments):
    Path("12:30").mkdir()
    X.tofile("12:30/x.bin")
    os.link("x.npy", "hard.npy")
    Path("soft.npy").symlink_to("x.npy")
    before = contents()
    assert_refused(kernelproof(*arguments), "also uses")
    assert contents() == before


def test_a_report_among_the_cases_can_be_written_again():
    assert [kernelproof("verify", "c", "--html", "c/report.html").code for _ in range(2)] == [0, 0]


def test_an_archive_holds_only_the_outputs():
    assert kernelproof(*RUN, "-o", "y.npz").code == 0
    assert np.load("y.npz").files == ["values"]


def test_the_documented_loop_does_not_pass_on_an_earlier_answer():
    [loop] = re.findall(r"(?m)^.*for case in .*$", (ROOT / "docs/accelerator.md").read_text())
    Path("c").rename("cases")
    Path("conv").touch(0o755)
    for program, code in (('cp "$1/expected.bin" "$1/actual.bin"', 0), ("true", 1)):
        Path("conv").write_text(f"#!/bin/sh\n{program}\n")
        subprocess.run(loop, shell=True, check=True)
        assert kernelproof("verify", "cases").code == code


def test_a_kept_failure_does_not_pass_on_an_earlier_answer():
    [failure] = kernelproof("sweep", "--exec", "true {case}", *RELU, "-o", "kept", "--json").json["failures"]
    shutil.copy("kept/0001-elementwise/expected.bin", "kept/0001-elementwise/actual.bin")
    subprocess.run(failure["snippet"].splitlines()[0], shell=True, check=True)
    assert_refused(kernelproof("verify", "kept"), "actual.bin is missing", code=1)


@pytest.mark.parametrize(
    ("arguments", "seed"),
    [
        (VERIFY, None),
        (["verify", "c"], 7),
        ([*CHECK, "--seed", "7"], 7),
        (["sweep", "k:k", *RELU, "--seed", "7"], 7),
    ],
)
def test_reports_record_the_version_date_seed_and_allowances(arguments, seed):
    html = ["--html", "r.html"] * (arguments[0] != "sweep")
    first_day = datetime.now(UTC).date().isoformat()
    document = kernelproof(*arguments, "--allow", "tf32,fast_math", "--json", "--junit", "r.xml", *html).json
    days = (first_day, datetime.now(UTC).date().isoformat())
    assert document["date"] in days
    assert (document["version"], document.get("seed")) == (kp.__version__, seed)
    assert (document["allow"], document["schema_version"]) == (["tf32", "fast_math"], 1)
    properties = {entry.get("name"): entry.get("value") for entry in ElementTree.parse("r.xml").iter("property")}
    assert properties["date"] in days
    assert (properties["version"], properties["allow"]) == (kp.__version__, "tf32,fast_math")
    assert properties.get("seed") == (seed and str(seed))
    if html:
        page = Path("r.html").read_text()
        assert f"kernelproof {kp.__version__}, {document['date']}" in page
        assert "Allowed: tf32, fast_math." in page
        assert ("Seed 7." in page) == bool(seed)


def test_reports_record_a_tolerance():
    assert kernelproof(*VERIFY, "--rtol", "0.5", "--json", "--html", "r.html").json["rtol"] == 0.5
    assert "rtol 0.5, atol 0" in Path("r.html").read_text()


def test_a_set_of_cases_with_no_seed_opens():
    manifest = json.loads(Path("c/manifest.json").read_text())
    del manifest["seed"]
    Path("c/manifest.json").write_text(json.dumps(manifest))
    finished = kernelproof("verify", "c", "--json")
    assert (finished.code, finished.json["seed"]) == (0, None)
