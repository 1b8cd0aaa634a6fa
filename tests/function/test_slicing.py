"""A function that is too large is computed in parts."""

import pytest

import kernelproof as kp

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.torch

FUNCTIONS = {
    "attention": (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), [(3, 2, 16, 4)] * 3),
    "conv": (lambda x, w: F.max_pool2d(F.group_norm(F.conv2d(x, w), 2), 2).flatten(1), [(5, 2, 12, 12), (4, 2, 3, 3)]),
    "two outputs": (lambda x, w: (x @ w).cumsum(1).topk(3), [(70, 8), (8, 30)]),
    "mixed rows": (lambda x, w: (x @ w - (x @ w).mean(0)).flip(0)[:, ::2].T, [(70, 8), (8, 30)]),
    "joined": (lambda x, w: torch.cat([x, x.tanh()], 1).view(7, 10, 16).sum(1) @ w, [(70, 8), (16, 30)]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_parts_give_the_verdicts_of_the_whole(name, monkeypatch):
    from kernelproof_server.ops.function import formula

    function, shapes = FUNCTIONS[name]
    inputs = [torch.randn(shape) for shape in shapes]
    whole = kp.assert_correct(function, *inputs, actual=function(*inputs))
    monkeypatch.setitem(formula._MOST_HELD, "cpu", 1500)
    in_parts = kp.assert_correct(function, *inputs, actual=function(*inputs))
    assert in_parts.stats.max_abs_error == pytest.approx(whole.stats.max_abs_error, rel=1e-6)
    assert in_parts.stats.resolution == pytest.approx(whole.stats.resolution, rel=0.5)


def test_attention_is_cut_until_each_part_fits():
    from kernelproof_server.ops.function.lowering import lowered
    from kernelproof_server.ops.function.slicing import Part, held, parts
    from kernelproof_server.ops.function.tracing import trace

    heads = [torch.ones(()).expand(4, 32, 4096, 128) for _ in range(3)]
    (output,) = lowered(trace(FUNCTIONS["attention"][0], heads))
    found = list(parts(Part.whole(output), 1 << 29))
    assert max(held([part.step]) for part in found) <= 1 << 29
    assert sum(part.step.size for part in found) == output.size


def test_a_long_verdict_shows_progress(monkeypatch, capsys):
    from kernelproof_server.ops.function import formula

    monkeypatch.setenv("FORCE_COLOR", "1")
    x = torch.randn(4, 10)
    kp.verify(F.normalize, x, actual=F.normalize(x))
    assert not capsys.readouterr().err
    monkeypatch.setitem(formula._LONG_WORK, "cpu", 0)
    kp.verify(F.normalize, x, actual=F.normalize(x))
    assert "Sampling rounding errors" in capsys.readouterr().err
