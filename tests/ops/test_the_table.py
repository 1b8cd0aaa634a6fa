"""What happens to an op that lacks a kernel, a row in the table or an RPC of its own, or that holds another."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

import kernelproof as kp
from kernelproof._ops import OPS
from kernelproof._ops.op import Op, Work, as_flag
from kernelproof._signature import describe_op
from kernelproof._sweep.cases import generate
from kernelproof._sweep.space import make_space
from kernelproof._wire.requests import REQUEST_TYPES
from kernelproof_cli.formats.op_document import op_from_document, op_to_document
from kernelproof_cli.op_options import OpOptions, with_implied_values
from kernelproof_cli.ops import WORKLOADS
from kernelproof_server import cpu
from kernelproof_server.cuda import catalogue
from tests.support.cli import assert_refused, kernelproof
from tests.support.kernels import HOPPER, signature
from tests.support.servers import shared_server

X = np.float32([[[1, 4, 2, 3]]])


@dataclasses.dataclass(frozen=True)
class Unlisted(kp.TopK):
    causal: bool | str = dataclasses.field(default=False, metadata=as_flag("a mask.", choices=("left", "right")))
    eps: float | None = dataclasses.field(default=None, metadata=as_flag("a number."))


@dataclasses.dataclass(frozen=True)
class Repeated(Op):
    op: object
    times: int = dataclasses.field(default=1, metadata=as_flag("how often."))

    _inputs = ("x",)

    def output_shape(self, *shapes):
        return self.op.output_shape(*shapes)

    def _work(self, specs, output):
        return Work()

    @classmethod
    def _example(cls):
        return cls(kp.TopK(1))

    @classmethod
    def _draw(cls, draw):
        op, shapes = draw.parameter("op", [kp.TopK])._draw(draw)
        return cls(op, draw.parameter("times", [1])), shapes


def test_an_op_may_hold_another(monkeypatch):
    monkeypatch.setitem(OPS, "repeated", Repeated)
    op = Repeated(kp.TopK(2), 3)
    assert OpOptions(k="2", times="3").make("topk") == op_from_document(op_to_document(op)) == op
    assert describe_op(op) == "Repeated(TopK(k=2), times=3)"
    assert next(generate(make_space(op), 0)).signature.op == op
    assert next(generate(make_space(Repeated(kp.TopK, 3), **vars(op.op)), 0)).signature.op == op
    assert_refused(kernelproof("run", "repeated", "x.npy"), "OP: expected the op that it applies to, with --times")


def test_an_op_with_no_kernel_is_refused_by_name_but_has_cases(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for table in (cpu.KERNELS, catalogue.KERNELS, WORKLOADS):
        monkeypatch.delitem(table, kp.Conv)
    with pytest.raises(kp.InvalidArgument, match="op: kernelproof has no CPU kernel for Conv"):
        kp.Client("local", device="cpu").check(kp.Conv(), X, X)
    with pytest.raises(kp.InvalidArgument, match="op: kernelproof has no CUDA kernel for Conv"):
        catalogue.plan.__wrapped__(signature(kp.Conv(), X[:0], X), HOPPER)
    assert_refused(kernelproof("check", "conv"), "no kernel for Conv")
    assert kernelproof("cases", "conv", "--cases", "5").code == 0
    for expected in Path("cases").glob("*/expected.bin"):
        shutil.copy(expected, expected.with_name("actual.bin"))
    assert_refused(kernelproof("verify", "cases"), "5 passed", code=0)


def test_an_op_that_is_not_in_the_table_is_not_taken_for_another():
    with kp.Client(shared_server().target) as node, pytest.raises(kp.InvalidArgument, match="op: expected.*Unlisted"):
        node.run(Unlisted(1), X)
    with pytest.raises(kp.InvalidArgument, match="op: expected one of kp.Conv"):
        kp.sweep(kp.run, Unlisted)


def test_an_op_with_no_rpc_of_its_own_goes_by_run(monkeypatch):
    monkeypatch.delitem(REQUEST_TYPES, "TopK")
    with kp.Client(shared_server().target) as node:
        assert [output.item() for output in node.topk(X, 1)] == [4, 1]


def test_a_flag_is_read_by_its_fields_type(monkeypatch):
    monkeypatch.setitem(OPS, "unlisted", Unlisted)
    assert with_implied_values(["--causal", "x.npy", "--causal", "right", "--causal"]) == [
        *("--causal=true", "x.npy", "--causal", "right", "--causal=true")
    ]
    assert OpOptions(k="2", causal="true", eps="1e-3").make("unlisted") == Unlisted(2, causal=True, eps=0.001)
    assert OpOptions(causal="false,right").given_for(Unlisted, several_choices=True) == {"causal": {False, "right"}}
    assert_refused(kernelproof("run", "unlisted", "x.npy", "-k", "1", "--eps", "tiny"), "--eps: expected a value like")
    assert_refused(kernelproof("run", "topk", "x.npy", "-k", "1", "--causal"), "--causal: TopK has no such parameter")
