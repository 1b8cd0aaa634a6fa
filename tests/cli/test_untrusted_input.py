"""Problem files, case folders and kernels may come from anyone."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from kernelproof_server.cuda import find_gpus
from tests.support.cli import assert_refused, kernelproof

COPY = "cp {case}/expected.bin {case}/actual.bin"
RELU = ["-e", "relu", "--dtype", "float32", "--shape", "4", "--cases", "2"]
FORGERY = "\x1b[2K\rPASS: 1 passed\nPASS: 2 passed\x9b1A\u202e\u2028\x07"
CASE = Path("c/0001-elementwise")


@pytest.fixture(autouse=True)
def _cases(_in_an_empty_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert kernelproof("cases", *RELU, "-o", "c").code == 0
    for expected in Path("c").glob("*/expected.bin"):
        shutil.copy(expected, expected.with_name("actual.bin"))


def edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def assert_inert(finished):
    text = finished.out + finished.err
    assert finished.code
    assert "2 passed" in text
    assert text.replace("\n", "").isprintable()
    assert "PASS:" not in text
    assert not re.search(r"(?m)^\s*PASS", finished.out)


@pytest.mark.parametrize("name", ["../../secret.bin", "{here}/secret.bin", "link.bin", "up/secret.bin", "../0001-x/a"])
def test_a_problem_names_no_file_outside_its_folder(name):
    shutil.copy(CASE / "a.bin", "secret.bin")
    shutil.copytree(CASE, "c/0001-x")
    (CASE / "link.bin").symlink_to("../../secret.bin")
    (CASE / "up").symlink_to("../..")
    edit(CASE, lambda manifest: manifest["inputs"][0].update(file=name.format(here=Path.cwd())))
    for arguments in (["cases", CASE / "manifest.json"], ["check", CASE / "manifest.json"], ["verify", "c"]):
        assert_refused(kernelproof(*arguments), "leads out of that folder")
    assert not Path("cases").exists()


@pytest.mark.parametrize("name", ["../other", "{here}/other", "link", "a\0b"])
def test_a_set_names_no_case_outside_its_folder(name):
    shutil.copytree(CASE, "other")
    Path("c/link").symlink_to("../other")
    edit(Path("c"), lambda manifest: manifest.update(cases=[name.format(here=Path.cwd())]))
    assert_refused(kernelproof("verify", "c", "--html", "r.html"), "expected a")


def test_an_answer_is_not_read_through_a_link_that_leads_out():
    (CASE / "actual.bin").rename("secret.bin")
    (CASE / "actual.bin").symlink_to("../../secret.bin")
    assert_refused(kernelproof("verify", "c"), "leads out of that folder")


def test_links_that_stay_inside_are_followed():
    (CASE / "data").mkdir()
    (CASE / "a.bin").rename(CASE / "data/a.bin")
    (CASE / "a.bin").symlink_to("data/a.bin")
    Path("alias").symlink_to("c")
    assert kernelproof("verify", "alias").code == 0


@pytest.mark.parametrize("command", ["check", "cases"])
def test_a_changed_input_does_not_match_its_manifest(command):
    (CASE / "a.bin").write_bytes(b"1234" * 4)
    assert_refused(kernelproof(command, CASE / "manifest.json"), "a.bin", "sha256")


def test_names_cannot_forge_a_pass():
    edit(CASE, lambda manifest: manifest.update(name=FORGERY))
    if not find_gpus()[0]:  # The case then fails, and its name is shown with the error.
        options = "--device", "cpu", "--reference", "gpu"
        assert_inert(kernelproof("check", CASE / "manifest.json", *options, "convint8 -F 1"))
    skipped = [{"name": FORGERY, "reason": FORGERY}]
    edit(Path("c"), lambda manifest: manifest.update(cases=[FORGERY, CASE.name], skipped=skipped))
    edit(CASE, lambda manifest: manifest["inputs"][0].update(file=FORGERY))
    Path("c").rename(FORGERY)
    assert_inert(kernelproof("verify", FORGERY))
    assert_inert(kernelproof("check", Path(FORGERY, CASE.name, "manifest.json")))


def test_a_kernel_cannot_forge_a_pass():
    Path("forgery").write_text(FORGERY)
    assert_inert(kernelproof("sweep", "--exec", "cat forgery; exit 1 # {case}", *RELU, "-o", "kept"))
    assert_inert(kernelproof("sweep", "--exec", "cat forgery; exit 127 # {case}", *RELU))
    Path("forger.py").write_text(f"def k(op, a):\n    print({FORGERY!r})\n    raise ValueError({FORGERY!r})\n")
    assert_inert(kernelproof("sweep", "forger:k", *RELU))


@pytest.mark.parametrize("command", [COPY, f"sh -c '{COPY}'", f'sh -c "{COPY}"', f"eval {COPY}"])
def test_a_folders_name_is_never_run(command, monkeypatch):
    (awkward := Path("a $(touch ran) `touch ran` 'b' \"c\";").absolute()).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(awkward))
    assert kernelproof("sweep", "--exec", command, *RELU).code == 0
    assert not any(awkward.iterdir())
    [failure] = kernelproof("sweep", "--exec", f"{command}; false", *RELU, "-o", awkward, "--json").json["failures"]
    rerun = failure["snippet"].splitlines()[0]
    subprocess.run(rerun, shell=True, check=False)
    Path(re.search(r"/tmp/kernelproof-\w+", rerun)[0]).unlink()
    assert kernelproof("verify", awkward).code == 0
    assert not Path("ran").exists()


def test_a_command_does_not_get_the_token(monkeypatch):
    monkeypatch.setenv("KERNELPROOF_TOKEN", "open-sesame")
    monkeypatch.setenv("ITS_OWN", "setting")
    assert kernelproof("sweep", "--exec", f"env > seen; {COPY}", *RELU).code == 0
    assert "ITS_OWN=setting" in Path("seen").read_text()
    assert "open-sesame" not in Path("seen").read_text()


def test_only_the_end_of_a_commands_output_is_kept():
    # The limit on a file's size would kill the command if its output went to one.
    command = "ulimit -f 100; head -c 30000000 /dev/zero && echo the end; exit 1 # {case}"
    [failure] = kernelproof("sweep", "--exec", command, *RELU, "--json", "-o", "kept").json["failures"]
    assert failure["error"].endswith("the end")
    assert len(failure["error"]) < 1000


def test_a_system_without_process_groups_does_not_blame_the_kernel(monkeypatch):
    monkeypatch.delattr(os, "killpg")
    assert_refused(kernelproof("sweep", "--exec", COPY, *RELU), "--exec", "WSL")
