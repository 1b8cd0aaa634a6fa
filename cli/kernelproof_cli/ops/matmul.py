import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernelproof import Matmul
from kernelproof._arguments import Shape
from kernelproof._dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import default_fill, filled, quantized
from .quantized import quantized_problems

REFERENCE_CASES = "^matmul/(odd|broadcast|matrix).* float16"
VERIFIED_GROUPS: tuple[str, ...] = ()
UNBATCHED_INPUTS: tuple[str, ...] = ("w",)

_LINEAR = Matmul(transpose_w=True)
_FLOAT8 = "x=float8_e4m3fn:tensor,w=float8_e4m3fn:tensor"
_FEWEST_INT8_ROWS = 17  # torch._int_mm refuses fewer.
# The shapes are those of x and w, then the bias and an epilogue's extras.
_CHECKED: dict[str, tuple[Matmul, list[Shape | None]]] = {
    "odd sizes": (Matmul(), [(13, 37), (37, 11), (11,)]),
    "linear layer": (_LINEAR, [(3, 100, 200), (264, 200), (264,)]),
    "batch": (Matmul(), [(3, 72, 136), (3, 136, 40)]),
    "broadcast, both transposed": (Matmul(True, True), [(2, 1, 48, 24), (3, 56, 48)]),
    "long sums": (_LINEAR, [(16, 4104), (48, 4104)]),
    "matrix and vector": (Matmul(), [(67, 96), (96,)]),
    "no terms": (Matmul(), [(5, 0), (0, 7), (7,)]),
    "residual epilogue": (Matmul(transpose_w=True, epilogue="relu(y + a)"), [(70, 64), (88, 64), (70, 1), (70, 88)]),
}
_QUANTIZED: dict[str, tuple[Matmul, list[Shape | None]]] = {
    "layer": (_LINEAR, [(144, 416), (272, 416), (272,)]),
    "odd batch": (Matmul(), [(2, 13, 149), (2, 149, 11)]),
}

# These are m, n and k, with w transposed as in a linear layer.
_LAYERS = {
    "square": (4096, 4096, 4096),
    "feed-forward": (8192, 14336, 4096),
    "small model": (2048, 768, 3072),
    "decoding": (16, 4096, 14336),
    "long sums": (256, 256, 65536),
    "ragged": (1000, 1032, 4104),
}


def check_problems() -> Iterator[Problem]:
    arithmetics = [*((dtype, "ieee") for dtype in FLOATS), (FLOAT32, "tf32")]
    for (name, (op, shapes)), (dtype, precision) in itertools.product(_CHECKED.items(), arithmetics):
        op = dataclasses.replace(op, precision=precision)
        yield filled(f"matmul/{name} {'tf32' if precision == 'tf32' else dtype}", op, shapes, dtype)
    for dtype in (FLOAT16, BFLOAT16):
        inputs = (*filled("", _LINEAR, [(40, 64), (32, 64)], dtype).inputs, default_fill(_LINEAR, 2, (32,), FLOAT32))
        yield Problem(f"matmul/float32 bias and output {dtype}", _LINEAR, inputs, FLOAT32)
    yield from quantized_problems(_QUANTIZED)


def bench_problems() -> Iterator[tuple[str, Problem]]:
    for dtype in ("bfloat16", "float16"):
        for name, (m, n, k) in _LAYERS.items():
            yield f"matmul-{dtype}", filled(name, _LINEAR, [(m, k), (n, k)], dtype)
    yield from eight_bit_problems(_LAYERS)


def eight_bit_problems(layers: Mapping[str, tuple[int, int, int]]) -> Iterator[tuple[str, Problem]]:
    """Yields each layer in the types for which PyTorch takes its shape."""
    for name, (m, n, k) in layers.items():
        if n % 16 == k % 16 == 0:
            yield "matmul-float8", quantized(name, _LINEAR, [(m, k), (n, k)], _FLOAT8, FLOAT32, BFLOAT16)
    for name, (m, n, k) in layers.items():
        if m >= _FEWEST_INT8_ROWS and n % 8 == k % 8 == 0:
            yield "matmul-int8", filled(name, _LINEAR, [(m, k), (n, k)], "int8")


def in_pytorch(signature: Signature[Matmul], tensors: list[Any]) -> Callable[[], Any]:
    """There must be no bias."""
    import torch

    x, w, *scales = tensors
    x, w = x.mT if signature.op.transpose_x else x, w.mT if signature.op.transpose_w else w
    if scales:
        return lambda: torch._scaled_mm(x, w, *scales, out_dtype=torch.bfloat16)
    if signature.is_exact:
        padded = torch.nn.functional.pad(x, (0, 0, 0, max(_FEWEST_INT8_ROWS - len(x), 0)))  # --shrink may leave fewer.
        return lambda: torch._int_mm(padded, w)
    return lambda: x @ w
