import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from kernelproof._ops import OPS
from tests.support.cli import assert_refused, kernelproof
from tests.support.servers import ROOT

COPY = "cp {case}/expected.bin {case}/actual.bin"
RELU = ["--expression", "relu", "--dtype", "float32", "--cases", "12"]


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(sys, "path", list(sys.path))


def answered_cases(*flags):
    assert kernelproof("cases", *flags).code == 0
    for expected in Path("cases").glob("*/expected*.bin"):
        shutil.copy(expected, expected.with_name(expected.name.replace("expected", "actual")))
    return sorted(Path("cases").glob("0*"))


def test_every_op_has_cases_by_default_and_each_stands_alone():
    assert len(answered_cases("--cases", "1")) == len(OPS)
    assert kernelproof("verify", "cases/0001-conv").code == 0
    assert kernelproof("check", "cases/0001-conv/manifest.json", "--device", "cpu").code == 0


def test_a_case_describes_itself():
    [case] = answered_cases("convfp16 -n 1 -c 2 -H 5 -W 6 -k 3 -u 2 -q 1 -b 1 -F 1", "convint8 -F 2")
    params = dict(line.split() for line in (case / "params.txt").read_text().splitlines())
    wanted = {"op": "conv", "dtype": "float16", "bias": "1", "in_d": "1", "in_w": "6", "stride_h": "2", "out_h": "2"}
    assert wanted.items() <= params.items()
    manifest = json.loads((case / "manifest.json").read_text())
    x, w, bias = (np.fromfile(case / e["file"], "<f2").reshape(e["shape"]).astype(float) for e in manifest["inputs"])
    y = np.fromfile(case / "expected.bin", "<f2").reshape(manifest["outputs"][0]["shape"])
    assert y[0, 2, 1, 1] == np.float16((x[0, :, 2:5, 0:3] * w[2]).sum() + bias[2])
    assert_refused(kernelproof("verify", "cases"), "SKIPPED", "gradients", "1 passed, 1 skipped", code=0)


@pytest.mark.parametrize(
    ("damage", "words", "code"),
    [
        (lambda case: (case / "actual.bin").unlink(), "actual.bin is missing", 1),
        (lambda case: (case / "actual_indices.bin").unlink(), "actual_indices.bin is missing", 1),
        (lambda case: (case / "actual.bin").write_bytes(b"0"), "actual.bin is too short", 1),
        (lambda case: (case / "actual.bin").write_bytes(bytes(25)), "actual.bin is too long", 1),
        (lambda case: (case / "actual.bin").write_bytes(b"wrong!" * 4), "WRONG", 1),
        (lambda case: (case / "x.bin").write_bytes(bytes(80)), "x.bin was changed", 1),
        (shutil.rmtree, "folder is missing", 1),
        (lambda case: (case / "manifest.json").write_text('{"schema_version": 2}'), "schema_version", 2),
    ],
)
def test_a_damaged_case_does_not_pass(damage, words, code):
    damage(answered_cases("-k", "3", "--shape", "2x10", "--dtype", "float32", "--cases", "2")[1])
    assert_refused(kernelproof("verify", "cases"), words, "1 passed", code=code)


def test_cases_overwrites_nothing_and_ignores_nothing():
    assert [case.name for case in answered_cases("topk", "--cases", "1")] == ["0001-topk"]
    assert_refused(kernelproof("cases"), "--output", "empty")
    assert_refused(kernelproof("cases", "conv -n 1", "--stride", "2", "-o", "other"), "not both")
    assert_refused(kernelproof("cases", "-k", "1", "--stride", "2", "-o", "other"), "no op fits")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_example_passes_and_its_planted_bug_is_found():
    for flags in (["-o", "good"], ["-DPLANT_BUG", "-o", "bad"]):
        subprocess.run(["cc", "-O1", "-Wall", "-Werror", *flags, ROOT / "examples/conv_in_c.c"], check=True)
    good = kernelproof("sweep", "--exec", "./good {case}", "--op", "conv,topk", "--cases", "30", "--json")
    assert good.code == 0
    assert 0 < good.json["ran"] < good.json["skipped"]
    bad = kernelproof(
        "sweep", "--exec", "./bad {case}", "--op", "conv", "--dtype", "float32", "--cases", "30", "--json"
    )
    assert bad.code == 1
    failure = bad.json["failures"][0]
    assert any(before != after for before, after in failure["op"]["padding"])
    rerun = failure["snippet"].splitlines()[0]
    subprocess.run(rerun, shell=True, check=True)
    assert_refused(kernelproof("verify", *Path(tempfile.gettempdir()).glob("*failures*/0001-conv")), "WRONG", code=1)


@pytest.mark.parametrize(
    ("command", "words", "code"),
    [
        (COPY, "12 Elementwise cases ran, 0 failed", 0),
        ("cp \"{case}/expected.bin\" '{case}'/actual.bin", "0 failed", 0),
        ("exit 77 # {case}", "nothing ran", 1),
        ("true {case}", "actual.bin is missing", 1),
        ("echo oops >&2; exit 3 # {case}", "oops", 1),
        (f"{COPY}; kill -SEGV $$", "crashed with SIGSEGV", 1),
        (f"{COPY}; echo >> {{case}}/a.bin", "a.bin was changed", 1),
        ("./no-such-program {case}", "cannot be started", 2),
        ("true", "{case}", 2),
    ],
)
def test_a_command_is_judged_on_all_that_it_does(command, words, code):
    assert_refused(kernelproof("sweep", "--exec", command, *RELU), words, code=code)


def test_a_sweep_in_which_too_few_ran_fails_in_every_form():
    Path("choosy.py").write_text(
        "import itertools\n"
        "def k(op, a, calls=itertools.count()):\n"
        "    if next(calls) >= 4:\n"
        "        raise NotImplementedError\n"
        "    return a.clip(0)\n"
    )
    finished = kernelproof("sweep", "choosy:k", *RELU, "--shape", "3", "--json", "--junit", "r.xml")
    assert (finished.code, finished.json["passed"], finished.json["ran"]) == (1, False, 2)
    assert "a pass needs 12 to run" in ElementTree.parse("r.xml").find(".//failure").get("message")


def test_a_sweep_survives_a_hang():
    finished = kernelproof("sweep", "--exec", "sleep 600 & sleep 600 # {case}", *RELU, "--timeout", "0.05")
    assert_refused(finished, "timed out", "stopped after 3 timeouts", code=1)


@pytest.mark.parametrize("name", ["my_relu:relu", "my_relu.py:relu"])
def test_a_python_kernel_by_name(name):
    Path("my_relu.py").write_text("def relu(op, a):\n    print('noise')\n    return a.clip(0, 6)\n")
    finished = kernelproof("sweep", name, *RELU, "--cases", "40", "--json", "--junit", "r.xml", "-o", "kept")
    assert (finished.code, finished.json["ran"]) == (1, 40)
    assert "from my_relu import relu" in finished.json["failures"][0]["snippet"]
    totals = ElementTree.parse("r.xml").getroot()
    assert (totals.get("tests"), totals.get("failures")) == ("40", str(finished.json["failed"]))
    assert Path("kept/0001-elementwise/a.bin").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "KERNEL"),
        (["numpy"], "module:function"),
        (["no_such_module:f"], "No module named"),
        (["numpy:no_such_function"], "no_such_function"),
        (["gone.py:f"], "gone.py"),
        (["numpy:pi"], "a function"),
        (["numpy:abs", "--op", "conv", "--dtype", "int32"], "dtypes"),
        (["numpy:abs", "--tensors", "jax"], "tensors"),
    ],
)
def test_bad_usage(arguments, words):
    assert_refused(kernelproof("sweep", *arguments), words)
