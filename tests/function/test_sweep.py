"""Sweeps of a kernel against a PyTorch function."""

import pytest

import kernelproof as kp

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.torch


def swiglu(x, gate, up):
    return F.silu(x @ gate) * (x @ up)


def norm(x):
    return x / x.norm(dim=-1, keepdim=True)


def test_an_honest_kernel_passes_on_varied_shapes_and_dtypes(device):
    seen = []

    def kernel(x, gate, up):
        seen.append((x.shape, gate.shape, up.shape, x.dtype))
        assert x.device.type == device
        return swiglu(x.float(), gate.float(), up.float()).to(x.dtype)

    kp.sweep(kernel, swiglu, inputs=["m k", "k 8", "k 8"], cases=8, device=device).assert_passed()
    assert all(gate == up == (x[1], 8) for x, gate, up, _ in seen)
    assert len({x for x, *_ in seen}) > 4
    assert len({dtype for *_, dtype in seen}) == 3


def test_a_failure_is_shrunk_and_its_snippet_reproduces_it():
    def kernel(x):
        return x / x[:4].norm()

    result = kp.sweep(kernel, norm, inputs=["n"], cases=3, dtypes="float32", where=lambda _, shape: shape[0] < 12)
    failure = result.failures[0]
    assert (failure.op, failure.inputs[0].shape) == (norm, (5,))
    snippet = "\n".join(line for line in failure.snippet.splitlines() if not line.endswith("as op"))
    with pytest.raises(AssertionError, match="WRONG: norm on float32"):
        exec(snippet, {"kernel": kernel, "op": norm})


def test_an_example_fixes_the_shape_the_dtype_and_the_range_of_integers():
    module, seen = torch.nn.Embedding(5, 4), []

    def kernel(indices, out):
        seen.append(indices.clone())
        out.copy_(module(indices).detach())

    kp.sweep(kernel, module, inputs=[torch.tensor([[0, 4, 2]])], cases=4, out=True, strided=True).assert_passed()
    assert {(one.shape, one.dtype) for one in seen} == {((1, 3), torch.int64)}
    assert len({tuple(one[0].tolist()) for one in seen}) > 1


def test_inconclusive_cases_do_not_count():
    def function(x):
        return (x + 3e7) - 3e7

    result = kp.sweep(torch.clone, function, inputs=["8"], cases=5, dtypes=["float32", "float64"])
    assert (result.passed, result.ran) == (True, 5)
    assert result.skipped


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, "inputs: expected a list"),
        ({"inputs": ["m,k"]}, "names and whole numbers"),
        ({"inputs": [3]}, "an example tensor"),
        ({"inputs": ["m", "m"]}, "a function of 2 tensor"),
        ({"inputs": ["m"], "ndim": 2}, "a keyword for a function"),
        ({"inputs": ["m"], "tensors": "numpy"}, "tensors"),
    ],
)
def test_bad_keywords_are_refused(keywords, words):
    with pytest.raises(kp.InvalidArgument, match=words):
        kp.sweep(norm, norm, **keywords)


def test_a_function_that_takes_no_such_inputs_is_refused_with_its_own_error():
    with pytest.raises(kp.InvalidArgument, match="cannot be traced at mm"):
        kp.sweep(swiglu, swiglu, inputs=["2 3", "4 2", "4 2"])
