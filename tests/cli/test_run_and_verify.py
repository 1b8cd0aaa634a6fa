import pickle
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelproof as kp
from kernelproof_cli.tensor_files import read_tensor, read_tensors, write_tensors
from tests.support.cli import assert_refused, kernelproof
from tests.support.servers import environment, shared_server

X, W = kp.Fill("normal", (1, 3, 8, 9), seed=1).array(), kp.Fill("normal", (4, 3, 3, 3), seed=2).array()


@pytest.fixture(autouse=True)
def _files(_in_an_empty_folder):
    np.save("x.npy", X)
    np.save("w.npy", W)
    np.save("y.npy", kp.run(kp.Conv(stride=2), X, W))


def command(text):
    return kernelproof(*text.split())


def test_help_imports_nothing_heavy():
    arguments = [sys.executable, "-X", "importtime", "-m", "kernelproof_cli", "--help"]
    finished = subprocess.run(arguments, env=environment(), capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "grpc", "kernelproof", "hypothesis"}
    assert "Exit status" in finished.stdout


@pytest.mark.parametrize("name", ["check", "verify", "sweep", "cases", "run", "info", "bench", "serve"])
def test_each_command_has_help(name):
    assert kernelproof(name, "--help").out.startswith(f"Usage: kernelproof {name}")


def test_info_and_version():
    assert kernelproof("--version").out == f"kernelproof {kp.__version__}\n"
    assert kernelproof("info", "--json").json["devices"][-1]["kind"] == "cpu"
    assert "Limit" in kernelproof("info", "--server", shared_server().target).out


def test_run_through_a_server_prints_json():
    document = command(f"run topk x.npy -k 1 --json --server {shared_server().target}").json
    assert document["outputs"][1]["data"] == X.argmax(-1, keepdims=True).tolist()


def test_a_wrong_output_exits_1_in_every_format():
    np.save("y.npy", np.load("y.npy") * 2)
    finished = command("verify conv x.npy w.npy --stride 2 --actual y.npy --json --html a/r.html --junit r.xml")
    assert (finished.code, finished.json["verdict"]) == (1, "wrong")
    assert "<h1>wrong</h1>" in Path("a/r.html").read_text()
    assert ElementTree.parse("r.xml").getroot().get("failures") == "1"
    assert command("verify conv x.npy w.npy --stride 2 --actual y.npy --rtol 1.5").code == 0


def test_a_wrong_shape_is_a_verdict():
    assert_refused(command("verify conv x.npy w.npy --actual y.npy"), "WRONG", "shape", code=1)


def test_allow_does_what_the_report_says():
    np.save("y.npy", np.load("y.npy").astype(np.float16))
    line = "verify conv x.npy w.npy --stride 2 --actual y.npy"
    assert_refused(command(line), "IMPRECISE", "--allow narrow_output", code=1)
    assert command(f"{line} --allow tf32,narrow_output").code == 0


def test_values_and_indices_in_files_of_their_own():
    values, indices = kp.run(kp.TopK(3), X)
    np.save("v.npy", values)
    indices.astype("<i4").tofile("i.bin")
    np.savez("both.npz", values, indices)
    for actual in ("v.npy --actual i.bin:int32:1x3x8x3", "none --actual i.bin:int32:1x3x8x3", "both.npz"):
        assert command(f"verify topk x.npy -k 3 --actual {actual}").code == 0
        assert command(f"verify topk x.npy -k 3 --smallest --actual {actual}").code == 1


@pytest.mark.parametrize("dtype", [np.float64, np.float16, ml_dtypes.bfloat16, np.int8])
@pytest.mark.parametrize("name", ["t.npy", "t.npz", "t.safetensors", "a:b.bin"])
def test_tensor_files_round_trip(name, dtype):
    array = (X * 10).astype(dtype).transpose()
    write_tensors(Path(name), {"values": array})
    loaded = read_tensor("x", f"{name}:{array.dtype}" + ":9x8x3x1" * name.endswith("bin"))
    assert (loaded.dtype, loaded.tolist()) == (array.dtype, array.tolist())


def test_members_and_byte_order():
    np.savez("both.npz", x=X.astype(">f4"), w=W)
    assert command("verify conv both.npz:x both.npz:w --stride 2 --actual y.npy").code == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run conv x.npy y.npy", ["w: expected 3 input channels"]),
        ("run conv x.npy w.npy --stride 0", ["stride", "at least 1"]),
        ("run conv x.npy w.npy --stride two", ["--stride", "'two'"]),
        ("run conv x.npy w.npy -k 3", ["-k: Conv has no such parameter"]),
        ("run topk x.npy", ["-k", "needs"]),
        ("run topk x.npy -k 10", ["k: expected at most 9"]),
        ("run topk x.npy -k 1 -o out.npy", ["--output", ".npz"]),
        ("run elementwise x.npy -e relu -o x.npy", ["--output", "also uses"]),
        ("run elementwise x.npy -e relu -o .", ["--output", "folder"]),
        ("run elementwise x.npy -e gleu(a)", ["unknown function", "gelu"]),
        ("run fft x.npy", ["OP", "conv"]),
        ("run conv x.npy gone.npy", ["w: cannot read gone.npy"]),
        ("run conv cut.npy w.npy", ["x: ", "cut short"]),
        ("run conv empty.npy w.npy", ["x: ", "numpy.save"]),
        ("run conv objects.npy w.npy", ["x: ", "pickled"]),
        ("run conv pickle.npy w.npy", ["x: ", "pickles are never loaded"]),
        ("run conv model.pt w.npy", ["x: ", "pickles"]),
        ("run conv both.npz w.npy", ["x: ", "FILE:NAME"]),
        ("run conv both.npz:q w.npy", ["x: ", "among x, w"]),
        ("run conv x.npy:float16 w.npy", ["x: ", "holds float32"]),
        ("run conv brain.npy w.npy", ["x: ", "add :bfloat16"]),
        ("run conv x.bin:float16:1x3x8x9 w.npy", ["x: ", "expected 432 bytes", "got 864"]),
        ("run conv x.bin:float31:1x3x8x9 w.npy", ["x: ", "dtype"]),
        ("run conv x.bin:float32:1x-3 w.npy", ["x: ", "shape"]),
        ("run conv x.npy w.npy --device tpu", ["device", "cuda:N"]),
        ("verify conv x.npy w.npy", ["--actual"]),
        ("verify conv x.npy w.npy --actual none", ["actual", "None"]),
        ("verify conv x.npy w.npy --actual y.npy --allow padding", ["allow", "tf32"]),
        ("verify conv x.npy w.npy --actual y.npy --atol -1", ["atol"]),
        ("verify conv x.npy w.npy --actual y.npy --html y.npy", ["--html", "also uses"]),
        ("verify nowhere", ["OP|FOLDER"]),
        ("verify .", ["FOLDER", "manifest.json"]),
        ("info --timeout 0", ["timeout"]),
        ("check --duration soon", ["--duration"]),
        ("frobnicate", ["No such command"]),
    ],
)
def test_bad_input_exits_2_and_names_the_argument(line, words):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-5])
    Path("empty.npy").touch()
    np.save("objects.npy", np.array([{}], object))
    for name in ("pickle.npy", "model.pt"):
        Path(name).write_bytes(pickle.dumps(X))
    np.savez("both.npz", x=X, w=W)
    np.save("brain.npy", X.astype(ml_dtypes.bfloat16))
    X.tofile("x.bin")
    assert_refused(command(line), *words)


def test_a_missing_device_exits_3():
    assert_refused(command("run conv x.npy w.npy --device cuda:99"), "device", code=3)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150)
@given(st.sampled_from(["npy", "npz", "safetensors"]), st.integers(0, 330), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_is_read_or_refused(suffix, position, patch, cut):
    path = Path(f"damaged.{suffix}")
    write_tensors(path, {"values": X[0, 0, 0]})
    whole = path.read_bytes()
    path.write_bytes(whole[:position] + patch + (b"" if cut else whole[position + len(patch) :]))
    try:
        outcome = all(isinstance(array, np.ndarray) for array in read_tensors("x", str(path)).values())
    except kp.InvalidArgument as error:
        outcome = str(error).startswith("x: ")
    assert outcome


def test_a_mask_and_narrow_steps():
    a = X.astype(np.float16)
    np.savez("gate.npz", a=a, mask=X > -1, y=1 / (1 + np.exp(-a)) * (X > -1))
    line = "verify elementwise gate.npz:a gate.npz:mask -e sigmoid(a)*b --actual gate.npz:y --json"
    assert command(line).json["findings"][0]["kind"] == "narrow_steps"
    assert command(f"{line} --allow narrow_steps").json["passed"]
