"""Quantised operands in tensor files, JSON problems, and case folders."""

import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import kernelproof as kp
from kernelproof._dtypes import QUANTIZED_ONLY
from kernelproof_cli.tensor_files import read_tensor, write_tensors
from tests.support.cli import assert_refused, kernelproof


def command(text):
    return kernelproof(*text.split())


@pytest.mark.parametrize("dtype", QUANTIZED_ONLY, ids=str)
def test_every_dtype_comes_back_from_a_file(dtype):
    array = kp.Fill("integers", (2, 3), dtype, seed=1, low=1, high=5).array()
    for name, source in (("a.npy", f"a.npy:{dtype}"), ("a.bin", f"a.bin:{dtype}:2x3")):
        write_tensors(Path(name), {"values": array})
        found = read_tensor("x", source)
        assert (found.dtype, found.tobytes()) == (dtype, array.tobytes())


def test_packed_weights_with_scales_by_flags():
    x, scale = np.float32([[1, 10, 100, 1000]]), np.float16([[1, 2]])
    np.savez("all.npz", x=x, w=np.uint8([[0x21, 0xF3]]), scale=scale)
    np.save("y.npy", np.float32([[((1 - 8) * 1 + (2 - 8) * 10 + 2 * ((3 - 8) * 100 + (15 - 8) * 1000)) / 2]]))
    inputs = "matmul all.npz:x all.npz:w:uint4_x2 --transpose-w --w-scale all.npz:scale --w-block 1x2 --w-scale 0.5"
    assert command(f"verify {inputs} --w-zero-point 8 --actual y.npy").code == 0
    assert command(f"run {inputs} --w-zero-point 8 --json").json["outputs"][0]["data"] == np.load("y.npy").tolist()
    assert command(f"verify {inputs} --actual y.npy").code == 1
    assert_refused(command(f"run {inputs} -o all.npz"), "all.npz")
    assert_refused(command("run softmax all.npz:x --x-scale 2"), "x and w of a matmul or a conv")


def test_what_numpy_cannot_load_is_explained():
    np.save("x.npy", np.ones(2, ml_dtypes.float8_e5m2))
    assert_refused(command("run matmul x.npy x.npy"), "save it as uint8")


def test_a_json_problem_becomes_a_case_that_can_be_judged():
    blocks = {"data": {"shape": [5, 40], "dtype": "float4_e2m1fn"}, "block": [1, 16]}
    blocks["scale"] = {"shape": [5, 3], "dtype": "float8_e4m3fn"}
    x = {"data": {"shape": [3, 40], "dtype": "uint8"}, "scale": {"shape": [3, 1]}, "zero_point": 128}
    problem = {"op": {"type": "matmul", "transpose_w": True}, "inputs": [x, {"data": blocks, "scale": 0.25}]}
    Path("p.json").write_text(json.dumps({"schema_version": 1, **problem, "out_dtype": "int8"}))
    assert command("cases p.json -o out").code == 0
    case = Path("out/0001-matmul")
    params = dict(line.split() for line in (case / "params.txt").read_text().splitlines())
    assert [params[f"w_scale_{key}"] for key in ("dtype", "shape", "block")] == ["float8_e4m3fn", "5x3", "1,16"]
    shutil.copy(case / "expected.bin", case / "actual.bin")
    assert command("verify out").code == 0
    (case / "w_scale2.bin").write_bytes(np.float64(2).tobytes())
    assert_refused(command("verify out"), "w_scale2.bin was changed", code=1)


def test_generated_cases_expect_what_passes():
    assert command("cases matmul conv --quantized all --cases 10 -o out").code == 0
    for case in Path("out").glob("0*"):
        shutil.copy(case / "expected.bin", case / "actual.bin")
    assert command("verify out").code == 0
