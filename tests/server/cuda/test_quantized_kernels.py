"""The CUDA kernels of quantised Matmuls and Convs: which one takes a problem, and that each is right."""

import itertools

import numpy as np
import pytest

import kernelproof as kp
from kernelproof._dtypes import QUANTIZED_DATA, QUANTIZED_OUTPUTS, limits_of, round_to
from kernelproof._problem import Problem
from kernelproof._tensors import as_operand
from kernelproof_server.cuda import catalogue, find_gpus
from kernelproof_server.cuda.matmul import tma
from kernelproof_server.cuda.quantized.eight_bit import plan_eight_bit
from tests.support.kernels import AMPERE, HOPPER, check_kernels, check_program, normal, signature

E4M3, E5M2, E8M0, FLOAT4 = "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn"
LINEAR, CONV, CONV_LAST = kp.Matmul(transpose_w=True), kp.Conv(padding=1), kp.Conv(stride=2, layout="channels_last")


def data(shape, dtype, seed=1):
    if "float" in dtype:
        return normal(shape, dtype, seed)
    low, high = limits_of(np.dtype(dtype))
    return kp.Fill("integers", shape, dtype, seed=seed, low=low, high=high + 1)


def scale(shape, dtype="float32"):
    return kp.Fill("uniform", shape, dtype, seed=sum(shape), low=0.02, high=0.3)


def scaled(shape, dtype, scale_shape=(), scale_dtype="float32", **more):
    return kp.Quantized(data(shape, dtype, sum(shape)), scale(scale_shape, scale_dtype), **more)


def with_epilogue(op, text):
    return type(op)(**vars(op) | {"epilogue": text})


def nvfp4(rows):
    return kp.Quantized(scaled((rows, 96), FLOAT4, (rows, 6), E4M3, block=(1, 16)), 0.7)


# Each has the kernel that Hopper runs, the type of the operands that it multiplies, the output's dtype, and the call.
CASES = {
    "exact": ("tma_8bit", "s8", None, LINEAR, data((70, 400), "int8"), data((88, 400), "uint8"), data((88,), "int32")),
    "exact, a bias for each output": (
        *("tma_8bit", "u8", None, kp.Matmul(transpose_x=True)),
        *(data((2, 75, 37), "uint8"), data((75, 19), "int8"), data((37, 19), "int32")),
    ),
    "exact, past 2**31": (
        *("tma_8bit", "u8", None, LINEAR),
        *(data((9, 140_000), "uint8"), data((8, 140_000), "uint8", 2), data((8,), "int32")),
    ),
    "scales for rows and columns": (
        *("tma_8bit", "e4m3", "bfloat16", LINEAR),
        *(scaled((3, 70, 272), E4M3, (70, 1)), scaled((88, 272), E5M2, (88, 1)), normal((88,), "bfloat16", 3)),
    ),
    "scales for a batch": (
        *("tma_8bit", "e5m2", None, kp.Matmul()),
        *(scaled((2, 1, 24, 52), E5M2, (2, 1, 1, 1)), scaled((3, 52, 40), E4M3, (3, 1, 40), "float16")),
    ),
    "long float8 sums": ("tma_8bit", "e4m3", None, LINEAR, scaled((24, 9008), E4M3), data((56, 9008), E4M3)),
    "requantised": (
        *("tma_8bit", "s8", "int8", with_epilogue(LINEAR, "relu(y) * a - 100")),
        *(scaled((40, 130), "int8"), scaled((51, 130), "int8", (51, 1)), data((51,), "int8").array().astype("int32")),
        scale((51,)),
    ),
    "vector": ("tma_8bit", "s8", "float16", kp.Matmul(), scaled((96,), "int8"), scaled((2, 96, 40), "int8", (40,))),
    "long scaled sums": (
        *("dequantized_tma", "bf16", None, LINEAR),
        *(scaled((9, 40_000), "uint8"), scaled((8, 40_000), "uint8", (8, 1))),
    ),
    "weights only": (
        *("dequantized_tma", "f16", None, with_epilogue(LINEAR, "gelu(y)"), normal((5, 200), "float16", 1)),
        scaled((48, 200), "uint4", (48, 4), "float16", zero_point=data((48, 4), "uint4"), block=(1, 64)),
        normal((48,), "float16", 3),
    ),
    "MX": (
        *("dequantized_tma", "bf16", "bfloat16", LINEAR),
        *(scaled((rows, 96), dtype, (rows, 3), E8M0, block=(1, 32)) for rows, dtype in ((24, FLOAT4), (40, E4M3))),
    ),
    "two scales": ("dequantized_tma", "bf16", E4M3, LINEAR, nvfp4(24), nvfp4(40)),
    "square blocks": (
        *("dequantized_dmma", "float", None, LINEAR),
        *(scaled((24, 300), E4M3, (24, 3), block=(1, 128)), scaled((200, 300), E4M3, (2, 3), block=(128, 128))),
    ),
    "exact with zero points": (
        *("dequantized_dmma", "double", "int32", kp.Matmul()),
        kp.Quantized(data((9, 700), "uint8"), zero_point=3),
        kp.Quantized(data((700, 24), "int4"), zero_point=data((24,), "int4")),
        data((24,), "int32"),
    ),
    "no terms": (
        *("dequantized_plain", "bf16", None, LINEAR),
        *(scaled((5, 0), "int8", (5, 1)), scaled((7, 0), "int8"), normal((7,), "float32", 3)),
    ),
    "exact Conv": (
        *("dequantized_dmma", "double", None, CONV),
        *(data((2, 24, 9, 8), "uint8"), data((20, 24, 3, 3), "int8"), data((20,), "int32")),
    ),
    "Conv with a scale for each filter": (
        *("dequantized_narrow", "bf16", "uint8", with_epilogue(CONV, "y / 20 + a")),
        scaled((2, 24, 9, 8), "uint8", (2, 1, 1, 1), zero_point=data((), "uint8")),
        *(scaled((20, 24, 3, 3), "int8", (20, 1, 1, 1)), normal((20,), "float32", 3), data((20, 1, 8), "int8")),
    ),
    "Conv with a scale for each channel": (
        *("dequantized_dmma", "float", "float16", CONV_LAST),
        *(scaled((2, 30, 24), "float8_e4m3fnuz", (24,)), scaled((16, 3, 24), "int4"), normal((16,), "float64", 3)),
    ),
}


def run_on_gpu(op, *inputs, out_dtype=None):
    return kp.Client("local", device="cuda").run(op, *inputs, out_dtype=out_dtype)


def problem(name):
    _, _, out_dtype, op, *inputs = CASES[name]
    return Problem(name, op, tuple(as_operand("input", each) for each in inputs), out_dtype)


@pytest.mark.parametrize("name", CASES)
def test_each_case_reaches_its_kernel_and_arithmetic(name):
    kernel, program = catalogue.plan(problem(name).signature, HOPPER)
    product = next(launch for launch in program.launches if launch.entry not in ("rescale", "densify", "conv_pack"))
    defines = dict(product.source.defines)
    assert (kernel, defines.get("X_TYPE", defines["IN"])) == CASES[name][:2]


def test_other_gpus_have_a_kernel_for_every_case():
    assert all(catalogue.plan(problem(name).signature, AMPERE)[0].startswith("dequantized") for name in CASES)


def test_a_linear_layer_of_float8_is_one_launch():
    call = Problem("", LINEAR, (scaled((512, 256), E4M3, (512, 1)), scaled((512, 256), E4M3))).signature
    assert [launch.entry for launch in catalogue.plan(call, HOPPER)[1].launches] == ["matmul_tma"]


def test_two_quantised_operands_are_never_rounded_to_tf32():
    inputs = problem("square blocks").inputs
    assert catalogue.plan(Problem("", kp.Matmul(False, True, "tf32"), inputs).signature, HOPPER)[0].endswith("_dmma")


@pytest.mark.nvrtc
def test_the_kernels_compile():
    from kernelproof_server.cuda.compiler import cubin_path

    for name in ("exact", "scales for rows and columns", "two scales"):
        for launch in catalogue.plan(problem(name).signature, HOPPER)[1].launches:
            assert launch.entry.encode() in cubin_path(launch.source, HOPPER.arch).read_bytes()


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_the_preferred_kernel_passes(name):
    _, _, out_dtype, *call = CASES[name]
    kp.assert_correct(*call, actual=run_on_gpu(*call, out_dtype=out_dtype), out_dtype=out_dtype)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_every_kernel_passes(name):
    _, _, out_dtype, *call = CASES[name]
    assert "dequantized_plain" in check_kernels(*call, out_dtype=out_dtype)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "out_dtype"), [(E4M3, "bfloat16"), (E5M2, E4M3), ("int8", "float32")])
def test_schedules_that_the_planner_would_pass_over(dtype, out_dtype, monkeypatch):
    x, w = scaled((700, 400), dtype, (700, 1)), scaled((1000, 400), dtype, (1000, 1))
    call, target = signature(LINEAR, x, w, out_dtype=out_dtype), find_gpus()[0][0].target
    if not (schedules := list(tma.schedules(call, target))):
        pytest.skip("needs Hopper")
    in_two_passes = [each for each in schedules if each.width < each.columns]
    for schedule in [*schedules[:: len(schedules) // 5 | 1], *in_two_passes[-1:]]:
        monkeypatch.setattr(tma, "schedules", lambda *_, only=schedule: [only])
        check_program(plan_eight_bit(call, target), LINEAR, x, w, out_dtype=out_dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [*QUANTIZED_DATA, np.dtype(E8M0)], ids=str)
def test_every_value_is_read_exactly(dtype):
    values = np.arange(256, dtype=np.uint8)[: 16 if "4" in dtype.name[:6] else 256].view(dtype)[:, None]
    x = kp.Quantized(np.ones(values.shape, "int8"), values) if dtype == E8M0 else values
    y = run_on_gpu(kp.Matmul(), x, np.ones((1, 1)))
    np.testing.assert_array_equal(y, values.astype(np.float64))


@pytest.mark.gpu
@pytest.mark.parametrize(("wide", "dtype"), list(itertools.product(["float32", "float64"], QUANTIZED_OUTPUTS)), ids=str)
def test_outputs_round_to_nearest_even_and_saturate(wide, dtype):
    grid = np.unique(np.arange(256, dtype=np.uint8).view(dtype).astype(wide))
    ties = (grid[1:] + grid[:-1]) / 2
    near = [np.nextafter(ties, ties.dtype.type(side)) for side in (np.inf, -np.inf)]
    x = np.concatenate([grid, ties, *near, 3 * grid, [np.inf, -np.inf, np.nan]]).astype(wide)[:, None]
    y = run_on_gpu(kp.Matmul(), x, np.ones((1, 1), wide), out_dtype=dtype)
    np.testing.assert_array_equal(y.astype(np.float64), round_to(x, dtype).astype(np.float64))
