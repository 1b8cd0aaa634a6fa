"""The reference against ONNX's own test cases, onnx.reference and PyTorch."""

import dataclasses
import functools
import warnings

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

import kernelproof as kp
from benchmarks.scorecard.cases import Case
from benchmarks.scorecard.correct import onnx_runtime
from benchmarks.scorecard.plain import Plain
from kernelproof._expression import ARITY
from kernelproof_server.numerics.functions import FUNCTIONS
from tests.support.reference import in_both_layouts, random_conv, random_pool, reference_output

ONNX_FUNCTIONS = {
    **{name.capitalize(): name for name in ARITY},
    "HardSwish": "hardswish",
    "LeakyRelu": "leaky_relu",
    "PRelu": "leaky_relu",
    "Swish": "silu",
}
# ONNX's answer here counts cells beyond the padding in the divisor. PyTorch and ONNX Runtime do not, and nor do we.
COUNTS_CEIL_MODE_CELLS = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
ONNX_POOLS = {"MaxPool": "max", "AveragePool": "avg", "GlobalMaxPool": "max", "GlobalAveragePool": "avg"}


def sliding_parameters(attributes, x, taps):
    rank = x.ndim - 2
    stride, dilation = attributes.get("strides", [1] * rank), attributes.get("dilations", [1] * rank)
    padding = np.reshape(attributes.get("pads", [0] * 2 * rank), (2, rank)).T.tolist()
    if attributes.get("auto_pad", b"").startswith(b"SAME"):
        same = kp.Conv(stride, "same", dilation).resolve(x.shape, (1, x.shape[1], *taps)).padding
        padding = [sides[:: -1 if attributes["auto_pad"] == b"SAME_LOWER" else 1] for sides in same]
    return {"stride": stride, "dilation": dilation, "padding": padding}


def transposed(attributes, x, w):
    rank = x.ndim - 2
    padding = "same" if "auto_pad" in attributes else np.reshape(attributes.get("pads", [0] * 2 * rank), (2, rank)).T
    op = kp.ConvTranspose(
        attributes.get("strides", 1), padding, attributes.get("dilations", 1), attributes.get("group", 1)
    )
    natural = op.output_shape(x.shape, w.shape)[2:]
    added = attributes.get("output_padding", np.subtract(attributes.get("output_shape", natural), natural))
    return dataclasses.replace(op, output_padding=added)


def translate(node, inputs):
    """The op and its inputs, or None if ours cannot express the node."""
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    x = inputs[0]
    if node.op_type == "Conv":
        return kp.Conv(
            groups=attributes.get("group", 1), **sliding_parameters(attributes, x, inputs[1].shape[2:])
        ), inputs
    if node.op_type == "ConvTranspose":
        return transposed(attributes, *inputs[:2]), inputs
    if node.op_type in ONNX_POOLS:
        window = attributes.get("kernel_shape", x.shape[2:])
        flags = {name: bool(attributes.get(name)) for name in ("ceil_mode", "count_include_pad")}
        return kp.Pool(ONNX_POOLS[node.op_type], window, **sliding_parameters(attributes, x, window), **flags), inputs
    if node.op_type == "TopK":
        op = kp.TopK(int(inputs[1][0]), attributes.get("axis", -1), bool(attributes.get("largest", 1)))
        return (op, [x]) if x.dtype != np.uint64 else None
    if any(tensor.dtype.kind != "f" for tensor in inputs):
        return None
    name, arguments = ONNX_FUNCTIONS[node.op_type], list("abcdef"[: len(inputs)])
    if name in ("min", "max"):
        return kp.Elementwise(functools.reduce(lambda left, right: f"{name}({left}, {right})", arguments)), inputs
    if name == "clip":
        given = iter(arguments)
        slots = zip([*node.input, "", ""], ("a", "-inf", "inf"), strict=False)
        arguments = [next(given) if slot else default for slot, default in slots]
    if "alpha" in attributes and name != "silu":
        arguments.append(repr(attributes["alpha"]))
    name = "gelu_tanh" if attributes.get("approximate") == b"tanh" else name
    return kp.Elementwise(f"{name}({', '.join(arguments)})"), inputs


def onnx_node_cases():
    """Only the modules that we need: making all of ONNX's cases takes many seconds."""
    wanted = {"Conv", "ConvTranspose", "TopK", *ONNX_POOLS, *ONNX_FUNCTIONS}
    with warnings.catch_warnings(action="ignore"):
        for operator in sorted(wanted):
            try:
                __import__(f"{node_cases.__name__}.{operator.lower()}")
            except ModuleNotFoundError:
                continue
    for case in node_cases._NodeTestCases:
        nodes = case.model.graph.node
        if len(nodes) == 1 and nodes[0].op_type in wanted and "expanded" not in case.name:
            inputs, outputs = ([_array(item) for item in part] for part in case.data_sets[0])
            if problem := translate(nodes[0], inputs):
                yield case.name, nodes[0].op_type, *problem, outputs


def _array(item):
    return np.asarray(item) if isinstance(item, np.ndarray | np.generic) else numpy_helper.to_array(item)


def test_onnx_backend_node_cases():
    operators, count = set(), 0
    for name, operator, op, inputs, outputs in onnx_node_cases():
        if name == COUNTS_CEIL_MODE_CELLS:
            ((_, outputs[0]),) = onnx_runtime(Plain(Case(0, op.resolve(inputs[0].shape), tuple(inputs), "normal")))
        # Some of ONNX's answers are typed in by hand, to four or five digits.
        np.testing.assert_allclose(reference_output(op, *inputs), outputs[0], rtol=1e-3, atol=1e-6, err_msg=name)
        if operator == "TopK":
            assert kp.verify(op, *inputs, actual=tuple(outputs)), name
        operators.add(operator)
        count += 1
    assert count >= 150
    assert {"Conv", "ConvTranspose", "TopK", "Gelu", "Clip", "Mish", *ONNX_POOLS} <= operators


def run_onnx(operator, inputs, outputs=("y",), **attributes):
    feeds = {f"x{number}": tensor for number, tensor in enumerate(inputs) if tensor is not None}
    return ReferenceEvaluator(helper.make_node(operator, list(feeds), list(outputs), **attributes)).run(None, feeds)


def onnx_sliding(op):
    return {"strides": op.stride, "dilations": op.dilation, "pads": np.transpose(op.padding).ravel().tolist()}


@pytest.mark.parametrize("seed", range(40))
def test_conv_agrees_with_onnx_reference(seed):
    op, inputs = random_conv(seed)
    (expected,) = run_onnx("Conv", inputs, group=op.groups, **onnx_sliding(op))
    for found in in_both_layouts(op, *inputs):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_average_agrees_with_onnx_reference(seed):
    """PyTorch has no dilated or unevenly padded average. ceil_mode is checked against PyTorch."""
    op, x = random_pool(seed, "avg", ceil_mode=False)
    options = {"kernel_shape": op.window, "count_include_pad": op.count_include_pad}
    (expected,) = run_onnx("AveragePool", [x], **options, **onnx_sliding(op))
    for found in in_both_layouts(op, x):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_topk_agrees_with_onnx_reference(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(-20, 20, (5, 6, 7)).astype(["float64", "float32", "int64", "int8"][seed % 4])
    op = kp.TopK(int(rng.integers(1, 6)), seed % 3, largest=seed < 6)
    values, _ = run_onnx("TopK", [x, np.array([op.k])], ("values", "indices"), axis=op.axis, largest=op.largest)
    np.testing.assert_array_equal(reference_output(op, x), values)


@pytest.mark.torch
@pytest.mark.parametrize("kind", ["max", "min", "absmax", "avg", "sum"])
def test_pool_agrees_with_pytorch(kind):
    import torch
    from torch.nn import functional

    for seed in range(60):
        op, x = random_pool(seed, kind, as_pytorch=True)
        tensor, padding = torch.tensor(x), [before for before, _ in op.padding]
        if kind in ("avg", "sum"):
            flat = x.ndim == 3  # only the 2-D and 3-D functions take a divisor
            pool = getattr(functional, f"avg_pool{x.ndim - 2 + flat}d")
            sliding = [1] * flat + [*op.window], [1] * flat + [*op.stride], [0] * flat + padding
            options = op.ceil_mode, op.count_include_pad, 1 if kind == "sum" else None
            expected = (
                pool(tensor[:, :, None], *sliding, *options)[:, :, 0] if flat else pool(tensor, *sliding, *options)
            )
        else:
            keys = {"max": tensor, "min": -tensor, "absmax": tensor.abs()}[kind]
            pool = getattr(functional, f"max_pool{x.ndim - 2}d")
            expected = pool(keys, op.window, op.stride, padding, op.dilation, op.ceil_mode) * (
                -1 if kind == "min" else 1
            )
        for found in in_both_layouts(op, x):
            np.testing.assert_allclose(found, expected.numpy(), rtol=1e-12, atol=1e-12, err_msg=str(op))


@pytest.mark.torch
def test_every_function_agrees_with_pytorch():
    import torch

    from benchmarks.scorecard.pytorch import TORCH_FUNCTIONS

    assert set(FUNCTIONS) == set(ARITY)
    rng = np.random.default_rng(0)
    a, b, c = (np.append(rng.standard_normal(300) * size, [0, 1, -1, np.nan, np.inf]) for size in (4, 2, 1))
    constants = {"leaky_relu": 0.3, "elu": 1.5}
    for name, arity in ARITY.items():
        inputs = [a > 0 if name == "where" else a, b, c][: arity - (name in constants)]
        extra = [constants[name]] if name in constants else []
        expected = (TORCH_FUNCTIONS.get(name) or getattr(torch, name))(*map(torch.tensor, inputs), *extra).numpy()
        op = kp.Elementwise(f"{name}({', '.join([*'abc'[: len(inputs)], *map(str, extra)])})")
        usable = np.isfinite(a) if name == "gelu" else slice(None)  # PyTorch's gelu(inf) is NaN
        np.testing.assert_allclose(reference_output(op, *inputs)[usable], expected[usable], 1e-12, 1e-14, err_msg=name)
