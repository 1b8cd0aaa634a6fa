"""A failure's report names the step at fault."""

import math

import pytest

import kernelproof as kp

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.torch


def block(x, w, bias, act=F.silu, eps=1e-5, diagonal=0, dim=-1, tail=0, correction=0, residual=True):
    y = F.linear(x[:, : 70 - tail], w[:, : 70 - tail], bias) if tail else F.linear(x, w, bias)
    y = act(y) + x if residual else act(y)
    y = (y - y.mean(-1, keepdim=True)) / (y.var(-1, correction=correction, keepdim=True) + eps).sqrt()
    keep = torch.ones(y.shape, dtype=torch.bool).tril(diagonal)
    return y.masked_fill(~keep, -math.inf).softmax(dim)


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        ({"act": F.gelu}, "other_function", "silu (test_mutations.py, line 16) is gelu"),
        ({"residual": False}, "other_function", "add (test_mutations.py, line 16) is left out"),
        ({"eps": 1e-3}, "parameter", "has 0.001 in place of 1e-05"),
        ({"diagonal": 1}, "mask", "diagonal shifted by +1"),
        ({"dim": 0}, "parameter", "runs along axis 0"),
        ({"tail": 6}, "dropped_terms", "leaves out the last 6 of its 70 terms"),
        ({"correction": 1}, "divisor", "divides by 69 in place of 70"),
    ],
)
def test_the_step_is_named(mistake, kind, words):
    inputs = torch.randn(70, 70), torch.randn(70, 70) / 8, torch.randn(70)
    cause = kp.verify(block, *inputs, actual=block(*inputs, **mistake)).findings[0]
    assert (cause.kind, cause.severity) == (kind, "wrong")
    assert words in cause.message


def test_a_step_that_overflows_is_named_though_the_function_itself_does_so():
    def norm(x):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True))

    x = (torch.randn(16, 64) * 100).half()
    kp.assert_correct(norm, x, actual=norm(x.float()).half())
    assert "mul (test_mutations.py" in str(kp.verify(norm, x, actual=norm(x)))


def test_noise_is_given_no_cause():
    inputs = torch.randn(70, 70), torch.randn(70, 70) / 8, torch.randn(70)
    report = kp.verify(block, *inputs, actual=block(*inputs) * (1 + 0.01 * torch.randn(70, 70)))
    assert [finding.kind for finding in report.findings] == ["region"]


def test_an_unwritten_tail_is_located():
    x = torch.randn(64, 100)
    y = F.normalize(x)
    y[48:] = 0
    assert kp.verify(F.normalize, x, actual=y).findings[0].kind == "unwritten"


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x, gate, up: (x, up, gate), "tensor 2 and tensor 3 exchanged"),
        (lambda x, gate, up: (x[:, :64], gate[:64], up[:64]), "the last 8 of its 72 terms, as do the other products"),
        (lambda x, gate, up: (x, up, gate.flip(0)), "No known mistake"),
    ],
    ids=["weights exchanged", "one loop for two products", "nothing that we know"],
)
def test_a_fused_kernels_mistake_in_several_steps(kernel, words):
    def swiglu(x, gate, up):
        return F.silu(x @ gate) * (x @ up)

    inputs = torch.randn(16, 72).bfloat16(), *torch.randn(2, 72, 32).bfloat16()
    assert words in kp.verify(swiglu, *inputs, actual=swiglu(*kernel(*inputs))).findings[0].message
