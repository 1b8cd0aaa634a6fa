import numpy as np
import pytest

from kernelproof import Conv, Elementwise
from kernelproof._dtypes import FLOATS, PROMOTED
from kernelproof._expression import ARITY
from kernelproof_server.cuda import elementwise, find_gpus
from kernelproof_server.cuda.expression import CODE
from tests.support.kernels import HOPPER, check_kernels, compile_all, plans, signature
from tests.support.selection import assert_same_bits, random_data

LONG_EXPRESSION = " + ".join(f"a * {number}" for number in range(20))
# The expression, then each input's shape and dtype.
CASES = [
    ("relu(a)", ((), "float32")),
    ("a + b", ((9001,), "float16"), ((9001,), "float16")),
    ("gelu(a + b)", ((3, 50, 64), "bfloat16"), ((64,), "bfloat16")),
    ("a * b + c", ((3, 5, 20, 32), "float16"), ((5, 1, 1), "float16"), ((3, 1, 1, 32), "float16")),
    ("a - b", ((9, 1001), "float16"), ((1001,), "float16")),
    ("a / b", ((4, 30, 7, 11), "float16"), ((30, 1, 1), "float16")),
    ("a * b", ((1500, 9), "float16"), ((1500, 1), "float32")),
    ("a - b * c", ((3001, 3), "bfloat16"), ((3,), "bfloat16"), ((3001, 1), "bfloat16")),
    ("a + b", ((101, 1), "float64"), ((1, 67), "float32")),
    ("silu(a) * b", ((5001,), "float16"), ((), "float64")),
    ("a + b", ((3, 1, 5, 1, 7, 1, 2), "float32"), ((2, 1, 4, 1, 9, 1), "float32")),
    (
        "clip(a * b + c, d, e) - f",
        *(((5, 1000), dtype.name) for dtype in FLOATS),
        ((5, 1), "float32"),
        ((1,), "float16"),
    ),
    ("a < b", ((9, 1001), "float16"), ((1001,), "float32")),
    ("where(a > 0, a, b)", ((9001,), "bfloat16"), ((9001,), "bfloat16")),
    (LONG_EXPRESSION, ((300,), "float32")),
]
FUNCTIONS = [*ARITY, "a ** 2", "a ** 3", "a ** -1", "a ** 0.5"]


def across_the_range(dtype):
    """Magnitudes from the smallest subnormal to infinity, densest where the functions bend, with both signs."""
    limits = np.finfo(dtype)
    spread = np.geomspace(limits.smallest_subnormal, limits.max / 2, 1500, dtype=np.float64)
    edges = [0, 1, 3, 20, 87.5, 88.7, 89, 104, 709.7, 745, limits.tiny, limits.max, np.inf, np.nan]
    magnitudes = np.concatenate([edges, np.linspace(0, 16, 2000), spread]).astype(dtype)
    return np.stack([magnitudes, -magnitudes], 1).ravel()


def sources(expression, *shapes):
    call = signature(Elementwise(expression), *(np.empty(shape, np.float32) for shape in shapes))
    return [program.launches[0].source for program in plans(call, HOPPER).values()]


def test_every_function_has_code():
    assert set(CODE) == set(ARITY)


def test_a_new_size_or_number_needs_no_new_compile():
    assert sources("a * 2.5 + b", (7, 64), (64,)) == sources("a * -7 + b", (3, 1000, 128), (128,))


def test_a_long_expression_is_left_to_the_plain_kernel():
    assert list(plans(signature(Elementwise(LONG_EXPRESSION), np.empty(9)), HOPPER)) == ["plain"]


@pytest.mark.nvrtc
def test_every_kernel_compiles():
    everything = Elementwise(" + ".join(f"{name}({', '.join('a' * count)})" for name, count in ARITY.items()))
    problems = [(everything, np.empty(1, dtype)) for dtype in ("float32", "float64")]
    problems += [
        (Elementwise("a ** 0.5 * b + c"), *(np.empty(shape, np.float16) for shape in [(2, row), (row,), (2, 1)]))
        for row in (3, 8, 9)
    ]
    problems += [(Elementwise("a < b"), *[np.empty(64, dtype)] * 2) for dtype in ("float16", "int64", "bool")]
    assert compile_all(problems) == set(elementwise.KERNELS)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0][:30])
def test_broadcasts_and_tails(case):
    inputs = [random_data(shape, dtype, seed) for seed, (shape, dtype) in enumerate(case[1:])]
    results = check_kernels(Elementwise(case[0]), *inputs)
    assert ("packed" in results) == (case[0] != LONG_EXPRESSION)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_across_its_range(function, dtype):
    a = across_the_range(dtype)
    others = [np.random.default_rng(seed).permutation(a) for seed in range(ARITY.get(function, 1) - 1)]
    check_kernels(Elementwise(function), a, *others)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("function", ["gelu", "gelu_tanh", "silu", "mish"])
def test_every_16_bit_value(function, dtype):
    check_kernels(Elementwise(function), np.arange(2**16, dtype=np.uint16).view(dtype))


@pytest.mark.gpu
def test_subnormals_are_kept():
    a = np.arange(-3000, 3000, dtype=np.float32) * np.float32(2.0**-148)
    assert_same_bits(check_kernels(Elementwise("relu(a) * 0.5"), a), np.maximum(a, 0) / 2)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "out_dtype"), [("float16", "float64"), ("float64", "bfloat16")])
def test_out_dtype(dtype, out_dtype):
    check_kernels(Elementwise("a * 1.1"), random_data(9001, dtype), out_dtype=out_dtype)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("broadcast", [False, True])
def test_more_than_two_to_the_31_elements(broadcast):
    a = np.zeros((2**15 + 1, 2**16), np.float16)
    a[-1, -1] = 3
    inputs = [a, a[:, -1:] if broadcast else a]
    gpu, call = find_gpus()[0][0], signature(Elementwise("a * b"), *inputs)
    for name in plans(call, gpu.target):
        (product,) = gpu.run(call, inputs, kernel=name).outputs
        assert (np.count_nonzero(product.view(np.uint16)), product[-1, -1]) == (1, 9), name


def with_integers(dtype):
    """An expression whose integers are whole and broadcast, and an epilogue."""
    a, w = random_data((2, 8, 1001), "float16"), random_data((8, 8, 1), "float16")
    whole = np.random.default_rng(0).integers(-100, 100, a.shape).clip(0 if dtype.kind in "ub" else None).astype(dtype)
    return [(Elementwise("a * b + c"), a, whole, whole[0, 0]), (Conv(epilogue="y * a"), a, w, None, whole)]


@pytest.mark.nvrtc
def test_kernels_with_integer_inputs_compile():
    problems = [with_integers(dtype)[0] for dtype in map(np.dtype, ("bool", "int16", "uint64"))]
    assert compile_all([*problems, with_integers(np.dtype(bool))[1]]) > set(elementwise.KERNELS)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", PROMOTED, ids=str)
def test_integers_beside_a_float(dtype):
    for problem in with_integers(dtype):
        check_kernels(*problem)
