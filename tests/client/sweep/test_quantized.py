import numpy as np
import pytest

import kernelproof as kp


def own_kernel(op, *inputs):
    return kp.run(op, *inputs)


def ignores_the_zero_point(op, x, w):
    return kp.run(op, x, kp.Quantized(w.data, w.scale, block=w.block))


@pytest.mark.parametrize("op", [kp.Matmul, kp.Conv])
def test_our_own_kernels_pass_in_the_usual_schemes(op):
    kp.sweep(own_kernel, op, quantized=True, cases=30, strided=True, deterministic=False).assert_passed()


@pytest.mark.slow
@pytest.mark.parametrize("out_dtype", [None, "bfloat16", "int8", "float8_e5m2"])
@pytest.mark.parametrize("op", [kp.Matmul, kp.Conv])
def test_they_pass_at_length(op, out_dtype):
    def kernel(op, x, w, bias=None, *extras):
        return kp.run(op, x, w, bias, *extras, out_dtype=out_dtype)

    kp.sweep(kernel, op, quantized=True, cases=500, out_dtype=out_dtype).assert_passed()


def test_a_failure_is_named_and_its_snippet_reproduces_it():
    result = kp.sweep(
        ignores_the_zero_point, kp.Matmul(), quantized="w=uint4:1x4:zero_point", dtypes="float32", cases=1
    )
    [failure] = result.failures
    assert (failure.report.findings[0].kind, failure.inputs[1].block[-2:]) == ("quantization", (4, 1))
    with pytest.raises(AssertionError, match="w_zero_point left out"):
        exec(failure.snippet, {})


def test_a_dtype_asks_for_bare_data():
    def kernel(op, x, w):
        assert x.dtype == w.dtype == np.int8
        return x.astype(np.int32) @ w.astype(np.int32)

    kp.sweep(kernel, kp.Matmul(), dtypes="int8", cases=20).assert_passed()


@pytest.mark.parametrize(
    ("op", "scheme", "message"),
    [
        (kp.Softmax, True, "expected Matmul or Conv"),
        (kp.Matmul, "int8", "text like x=int8"),
        (kp.Matmul, "w=int8:zero_point", "tensor, channel or a block"),
        (kp.Matmul, "w=float16", "a dtype among int8"),
    ],
)
def test_a_malformed_scheme_is_refused(op, scheme, message):
    with pytest.raises(kp.InvalidArgument, match=message):
        kp.sweep(own_kernel, op, quantized=scheme)
