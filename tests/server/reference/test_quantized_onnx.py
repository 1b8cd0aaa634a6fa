"""Quantised Matmul and Conv against ONNX's own test cases."""

import importlib
import warnings

import numpy as np
import pytest
from onnx import helper
from onnx.backend.test.case import node as node_cases

import kernelproof as kp

OPERATORS = ("MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv")


def onnx_node_cases():
    with warnings.catch_warnings(action="ignore"):
        for operator in OPERATORS:
            importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    return [case for case in node_cases._NodeTestCases if case.model.graph.node[0].op_type in OPERATORS]


def translate(node, inputs):
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    is_conv = "Conv" in node.op_type
    parameters = {"padding": np.reshape(attributes["pads"], (2, -1)).T.tolist()} if attributes else {}
    assert attributes.keys() <= {"pads"}

    def by_filter(entries):
        return entries.reshape(-1, 1, 1, 1) if is_conv else entries

    if "Integer" in node.op_type:
        x, w, x_zero, *w_zero = inputs
        operands = kp.Quantized(x, zero_point=x_zero), kp.Quantized(w, 1, *map(by_filter, w_zero))
    else:
        x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = inputs
        parameters["epilogue"] = "round(y / a) + b"
        w = kp.Quantized(w, by_filter(w_scale), by_filter(w_zero))
        operands = kp.Quantized(x, x_scale, x_zero), w, None, y_scale, y_zero
    return (kp.Conv if is_conv else kp.Matmul)(**parameters), operands


CASES = onnx_node_cases()


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_onnx_s_answer_passes_and_is_ours(case):
    inputs, (expected,) = case.data_sets[0]
    op, operands = translate(case.model.graph.node[0], list(map(np.asarray, inputs)))
    assert kp.verify(op, *operands, actual=expected, out_dtype=expected.dtype)
    np.testing.assert_array_equal(kp.run(op, *operands, out_dtype=expected.dtype), expected)
    assert not kp.verify(op, *operands, actual=expected ^ 2, out_dtype=expected.dtype)
