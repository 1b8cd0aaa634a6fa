"""The tests that an op gets by being in the table."""

import dataclasses
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import kernelproof as kp
from kernelproof._ops import OPS, name_of
from kernelproof._signature import describe_op
from kernelproof._tensors import outputs_in
from kernelproof.v1 import kernelproof_pb2 as pb
from kernelproof_cli.formats import load_problems
from kernelproof_cli.formats.op_document import op_to_document
from kernelproof_cli.ops import WORKLOADS
from kernelproof_server import cpu
from kernelproof_server.cuda import catalogue
from tests.ops.record import record_of, right_kernel
from tests.support.cli import assert_refused, kernelproof
from tests.support.servers import shared_server

LOCAL = kp.Client("local", device="cpu")


@pytest.fixture(params=OPS.values(), ids=OPS)
def op_type(request):
    return request.param


@pytest.fixture
def record(op_type):
    return record_of(op_type)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_has_a_record_that_changes_every_parameter(op_type, record):
    assert {type(sample.op) for sample in record.samples} == {op_type}
    for field in dataclasses.fields(op_type):
        assert any(getattr(sample.op, field.name) != field.default for sample in record.samples), field.name


def test_users_see_only_its_parameters_and_two_methods(op_type):
    assert op_type.__name__ in kp.__all__
    public = {name for name in dir(op_type._example()) if not name.startswith("_")}
    assert public == {"output_shape", "resolve", *(field.name for field in dataclasses.fields(op_type))}


def test_it_has_kernels_and_workloads_or_neither(op_type):
    assert (op_type in cpu.KERNELS) == (op_type in catalogue.KERNELS) == (op_type in WORKLOADS)


def test_it_has_one_field_in_every_oneof(op_type):
    holders = (pb.RunRequest, pb.VerifyRequest, pb.RunStreamRequest.Header)
    members = [field for holder in holders for field in holder.DESCRIPTOR.oneofs_by_name["op"].fields]
    own = [(field.name, field.number) for field in members if field.message_type.name == f"{op_type.__name__}Request"]
    assert own == own[:1] * len(holders) != []
    assert len(members) == len(holders) * len(OPS)


def test_its_signature_describes_it(record):
    for sample in record.samples:
        signature, shapes = sample.signature, [None if x is None else x.shape for x in sample.inputs]
        assert eval(describe_op(signature.op), vars(kp)).resolve(*shapes) == signature.op
        assert signature.outputs[0].shape == sample.op.output_shape(*shapes)
        assert len(signature.axis_names) == max(len(signature.outputs[0].shape), 1)
        for wrong_count in ([], [*sample.inputs, *sample.inputs[:1] * 9]):
            with pytest.raises(kp.InvalidArgument, match="inputs"):
                LOCAL.verify(sample.op, *wrong_count, actual=np.zeros(1))


@pytest.mark.torch
@pytest.mark.parametrize("cases", [8, pytest.param(40, marks=pytest.mark.slow)])
def test_the_reference_agrees_with_pytorch_in_float64(op_type, record, cases):
    import torch

    for sample in record.samples:
        tensors = [None if x is None else torch.from_numpy(x) for x in sample.inputs]
        tensors = [x.double() if x is not None and x.is_floating_point() else x for x in tensors]
        report = kp.verify(sample.op, *tensors, actual=record.in_pytorch(sample.signature.op, *tensors))
        assert report, str(report)
    result = kp.sweep(record.in_pytorch, op_type, cases=cases, tensors="torch", dtypes="float64", specials=False)
    assert result, str(result)


@pytest.mark.parametrize("streamed", [False, True], ids=["unary", "stream"])
def test_a_node_answers_as_this_process_does(op_type, record, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr("kernelproof._wire.requests.CHUNK_BYTES", 0)
    with kp.Client(shared_server().target, device="cpu") as node:
        for sample in record.samples:
            op, inputs = sample.op, sample.inputs
            actual = right_kernel(op, *inputs)
            report = node.verify(op, *inputs, actual=actual)
            assert (report.verdict, report.stats) == ("pass", LOCAL.verify(op, *inputs, actual=actual).stats)
            if op_type in cpu.KERNELS:
                np.testing.assert_equal(node.run(op, *inputs), LOCAL.run(op, *inputs))
                assert node.check(op, *inputs)
            else:
                for refused in (node.run, node.check, LOCAL.run, LOCAL.check):
                    with pytest.raises(kp.InvalidArgument, match=f"no CPU kernel for {op_type.__name__}"):
                        refused(op, *inputs)


def test_json_problems(op_type, record):
    def entry(x):
        return None if x is None else {"shape": x.shape, "dtype": x.dtype.name}

    problems = [{"op": op_to_document(sample.op), "inputs": [*map(entry, sample.inputs)]} for sample in record.samples]
    Path("problems.json").write_text(json.dumps({"schema_version": 1, "problems": problems}))
    loaded = load_problems(["problems.json"]).problems
    assert [problem.signature for problem in loaded] == [sample.signature for sample in record.samples]
    finished = kernelproof("check", "problems.json", "--device", "cpu")
    if op_type in cpu.KERNELS:
        assert finished.code == 0, finished
    else:
        assert_refused(finished, f"kernel for {op_type.__name__}")
        assert_refused(kernelproof("check", name_of(op_type)), f"no kernel for {op_type.__name__}")


def test_the_command_line(op_type, record):
    for sample in record.samples:
        named = getattr(sample.op, "op", sample.op)  # An op that holds another is chosen by a flag.
        problem = [name_of(type(named)), *saved("input", sample.inputs), *shlex.split(sample.flags)]
        ran = kernelproof("run", *problem, "--device", "cpu", "-o", "out.npz")
        if op_type in cpu.KERNELS:
            assert tuple(np.load("out.npz")) == sample.signature.output_names
            np.testing.assert_equal(
                tuple(np.load("out.npz").values()), outputs_in(LOCAL.run(sample.op, *sample.inputs))
            )
            actual = ["out.npz"]
        else:
            assert_refused(ran, f"kernel for {op_type.__name__}")
            actual = saved("output", right_kernel(sample.op, *sample.inputs))
        report = kernelproof("verify", *problem, *(f"--actual={name}" for name in actual), "--json").json
        assert (report["verdict"], report["problem"]) == ("pass", str(sample.signature))


def saved(stem, arrays):
    for position, array in enumerate(arrays):
        if array is not None:
            np.save(f"{stem}{position}.npy", array)
    return ["none" if array is None else f"{stem}{position}.npy" for position, array in enumerate(arrays)]


def test_cases_on_disk_pass_with_their_expected_outputs(op_type):
    assert kernelproof("cases", name_of(op_type), "--cases", "10").code == 0
    judged = 0
    for case in Path("cases").glob("0*"):
        params = dict(line.split() for line in (case / "params.txt").read_text().splitlines())
        assert params["op"] == name_of(op_type)
        outputs = json.loads((case / "manifest.json").read_text())["outputs"]
        if all("expected" in output for output in outputs):
            for output in outputs:
                shutil.copy(case / output["expected"], case / output["file"])
            assert_refused(kernelproof("verify", case), "PASS: 1 passed", code=0)
            judged += 1
    assert judged >= 10


@pytest.mark.parametrize("cases", [20, pytest.param(60, marks=pytest.mark.slow)])
def test_a_sweep_passes_a_correct_kernel(cases, op_type):
    result = kp.sweep(LOCAL.run if op_type in cpu.KERNELS else right_kernel, op_type, cases=cases, client=LOCAL)
    assert result, str(result)


def test_a_planted_fault_is_named(record):
    op, inputs = record.samples[0].signature.op, record.samples[0].inputs
    report = kp.verify(op, *inputs, actual=record.fault.kernel(op, *inputs))
    assert (report.verdict, report.findings[0].kind) == ("wrong", record.fault.kind), str(report)


def test_a_sweep_finds_the_planted_fault_and_its_snippet_shows_it(op_type, record):
    result = kp.sweep(record.fault.kernel, op_type, cases=20, dtypes="float32", specials=False, **record.narrowing)
    assert result.failures
    with pytest.raises(AssertionError, match="WRONG"):
        exec(result.failures[0].snippet, {"kernel": record.fault.kernel})
