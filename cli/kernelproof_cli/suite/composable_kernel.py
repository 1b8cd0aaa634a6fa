"""The cases in the tests of AMD's Composable Kernel (MIT licence), whose known answers owe nothing to our code."""

import itertools
import json
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from kernelproof import Conv, Elementwise, Fill, Pool, TopK
from kernelproof._dtypes import Array
from kernelproof._problem import Problem

_RTOL, _ATOL = 1e-5, 3e-6  # the known answers are given to about seven digits


def problems() -> Iterator[Problem]:
    cases = json.loads(files(__package__).joinpath("composable_kernel.json").read_text())
    for number, case in enumerate(cases["conv_known"], 1):
        yield _known_conv(f"ck/conv known answer {number}", case)
    for number, case in enumerate(cases["topk_known"], 1):
        yield _known_topk(f"ck/topk known answer {number}", case)
    for number, case in enumerate(cases["conv_device"], 1):
        inputs = [
            Fill("integers", case[key], case["dtype"], seed=seed, low=-5, high=5)
            for seed, key in enumerate(("x_shape", "w_shape"))
        ]
        yield Problem(f"ck/conv device {number}", Conv(case["stride"], layout="channels_last"), tuple(inputs))
    for (number, case), dtype in itertools.product(enumerate(cases["pool_device"], 1), ("float32", "float16")):
        op = Pool("max", case["window"], case["stride"], case["padding"], layout="channels_last")
        x = Fill("uniform", case["x_shape"], dtype, seed=0, low=-5, high=5)
        yield Problem(f"ck/pool device {number} {dtype}", op, (x,))
    elementwise = cases["elementwise_device"]
    # Composable Kernel's own data, from [0, 5), never exercises relu.
    for case, length, low in itertools.product(elementwise["cases"], elementwise["lengths"], (0, -5)):
        expression, dtype = case["expression"], case["dtype"]
        count = 2 if "b" in expression else 1
        inputs = [Fill("uniform", (length,), dtype, seed=seed, low=low, high=5) for seed in range(count)]
        name = f"ck/elementwise {expression} {dtype}, {length} values in [{low}, 5)"
        yield Problem(name, Elementwise(expression), tuple(inputs))


def _is_close(known: Array, outputs: tuple[Array, ...]) -> bool:
    return outputs[0].shape == known.shape and bool(np.allclose(outputs[0], known, _RTOL, _ATOL))


def _is_same_selection(op: TopK, known: tuple[Array, ...], outputs: tuple[Array, ...]) -> bool:
    if [output.shape for output in outputs] != [answer.shape for answer in known]:
        return False
    if not op.sorted:
        outputs, known = (_in_index_order(pair, op.axis) for pair in (outputs, known))
    return all(map(np.array_equal, outputs, known))


def _in_index_order(pair: tuple[Array, ...], axis: int) -> tuple[Array, ...]:
    order = np.argsort(pair[1], axis)
    return tuple(np.take_along_axis(array, order, axis) for array in pair)


def _known_conv(name: str, case: dict[str, Any]) -> Problem:
    op = Conv(case["stride"], case["padding"], case["dilation"], layout=case["layout"])
    inputs = (Fill("sequence", case["x_shape"], step=case["x_step"]), Fill("constant", case["w_shape"], value=0.5))
    known = np.array(case["y"], np.float32).reshape(case["y_shape"])
    return Problem(name, op, inputs, is_known_answer=partial(_is_close, known))


def _known_topk(name: str, case: dict[str, Any]) -> Problem:
    op = TopK(case["k"], case["axis"], case["largest"], case["sorted"])
    shape = op.output_shape(case["x_shape"])
    known = (np.array(case["values"], np.float32).reshape(shape), np.array(case["indices"], np.int64).reshape(shape))
    x = np.array(case["x"], np.float32).reshape(case["x_shape"])
    return Problem(name, op, (x,), is_known_answer=partial(_is_same_selection, op, known))
