import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.cuda import find_gpus
from kernelproof_server.cuda.fill import plan_fill

FLOAT_KINDS = [
    ("uniform", {"seed": 2**64 - 1, "low": -5, "high": 5.1}),
    ("normal", {"seed": 1, "mean": 0.3, "std": 1.7}),
    ("normal", {"seed": 2, "std": 1e-39}),
    ("integers", {"seed": 3, "low": -(2**40), "high": 2**40}),
    ("sequence", {"start": -7.3, "step": 0.1}),
    ("constant", {"value": 1 + 2**-8 + 2**-40}),
]
WHOLE_KINDS = [("integers", {"seed": 4, "low": 1, "high": 128}), ("sequence", {"start": 100, "step": -1})]
FILLS = [
    *(
        kp.Fill(kind, 100_003, dtype, **more)
        for dtype in ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz")
        for kind, more in FLOAT_KINDS
    ),
    *(
        kp.Fill(kind, (10, 10), dtype, **more)
        for dtype in ("int8", "uint8", "int32", "int64")
        for kind, more in WHOLE_KINDS
    ),
    kp.Fill("constant", (3, 0), value=1),
]


@pytest.mark.nvrtc
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_it_compiles(arch):
    from kernelproof_server.cuda.compiler import compile_cubin

    for source in {launch.source for fill in FILLS for launch in plan_fill(fill).launches}:
        assert b"fill" in compile_cubin(source, arch)


@pytest.mark.gpu
@pytest.mark.parametrize("fill", FILLS, ids=repr)
def test_the_gpu_makes_the_same_bits_as_the_host(fill):
    gpu = find_gpus()[0][0]
    with gpu.stream():
        made = gpu.fetch(gpu.place(fill))
    np.testing.assert_array_equal(made.view(np.uint8), fill.array().view(np.uint8))
