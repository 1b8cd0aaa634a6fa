"""Correct outputs from plain loops and ONNX Runtime. Each source yields (name, output)."""

import numpy as np

import kernelproof as kp

from . import arithmetic
from .cases import BFLOAT16, FLOAT64
from .plain import FUNCTIONS, compute_dtype, elementwise, topk

_ONNX_UNARY = {
    **{name: name.capitalize() for name in FUNCTIONS},
    "hardswish": "HardSwish",
    "gelu_tanh": "Gelu",
    **dict.fromkeys(("square", "rsqrt", "expm1", "log1p", "exp2", "log2", "erfc", "trunc", "hardsigmoid")),
}


def loops(plain):
    case, sliding, wide = plain.case, plain.sliding, compute_dtype(plain.case)
    yield "pairwise", plain.output(plain.values)
    if plain.sums:
        rows, by_tap = sliding.rows(), sliding.rows(tap_major=True)
        totals = {
            "channel-major": arithmetic.one_by_one(rows, wide),
            "tap-major": arithmetic.one_by_one(by_tap, wide),
            "backwards": arithmetic.one_by_one(rows[..., ::-1], wide),
            "8 lanes": arithmetic.in_lanes(rows, wide, 8),
            "32 lanes": arithmetic.in_lanes(by_tap, wide, 32),
            "split in 4": arithmetic.in_blocks(by_tap, wide, -(-rows.shape[-1] // 4)),
        }
        if sliding.is_conv and case.dtype != FLOAT64:
            totals["tensor cores"] = arithmetic.tensor_cores(by_tap, 8 if case.dtype == wide else 16)
        for name, total in totals.items():
            yield name, sliding.finish(total).astype(case.dtype)
        stored = totals["tap-major"].astype(case.dtype)
        if np.isfinite(stored).all():
            yield "unfused", sliding.finish(stored).astype(case.dtype)
        if sliding.bias is not None:
            bias = np.broadcast_to(
                sliding.bias.astype(wide).reshape(-1, *[1] * (sliding.rank + 1)), (*sliding.shape, 1)
            )
            total = arithmetic.one_by_one(np.concatenate([bias, rows], axis=-1), wide)
            yield "bias first", sliding.finish(total, bias_times=0).astype(case.dtype)
        if not sliding.is_conv:
            shares = rows.astype(wide) * (1 / np.asarray(sliding.divisor(), wide))[..., None]
            yield "reciprocal", sliding.finish(arithmetic.one_by_one(shares, wide), divisor=1).astype(case.dtype)
    elif isinstance(case.op, kp.TopK):
        mirrored = type(case)(case.seed, case.op, (np.flip(case.inputs[0], case.op.axis),), case.data)
        values, indices = topk(mirrored)
        outputs = values, case.inputs[0].shape[case.op.axis] - 1 - indices
        yield "last tie", outputs if case.op.sorted else tuple(np.flip(output, case.op.axis) for output in outputs)
    elif isinstance(case.op, kp.Elementwise):
        yield "float64", elementwise(case, FLOAT64).astype(case.dtype)


def onnx_runtime(plain):
    import onnxruntime
    from onnx import helper

    case = plain.case
    described = None if case.dtype in (BFLOAT16, FLOAT64) else _onnx_node(plain)
    if described is None:
        return
    operator, inputs, attributes = described
    feeds = {f"input{number}": np.ascontiguousarray(tensor) for number, tensor in enumerate(inputs)}
    outputs = ["values", "indices"][: 1 + (operator == "TopK")]
    graph = helper.make_graph(
        [helper.make_node(operator, list(feeds), outputs, **attributes)],
        "case",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    values = plain.sliding.in_layout(results[0]) if plain.sliding else results[0]
    yield "onnxruntime", tuple(results) if operator == "TopK" else values if plain.indices is None else (values, None)


def _onnx_node(plain):
    case, op, sliding = plain.case, plain.case.op, plain.sliding
    if isinstance(op, kp.Elementwise):
        operator = _ONNX_UNARY.get(op.expression)
        if op.expression == "silu":
            return None
        return operator and (operator, case.inputs, {"approximate": "tanh"} if op.expression == "gelu_tanh" else {})
    if isinstance(op, kp.TopK):
        if np.isnan(case.inputs[0]).any():  # ONNX does not say where NaN ranks
            return None
        return "TopK", [case.inputs[0], np.array([op.k])], {"axis": op.axis, "largest": op.largest, "sorted": op.sorted}
    attributes = {"strides": op.stride, "dilations": op.dilation, "pads": np.transpose(op.padding).ravel().tolist()}
    x = sliding.x.astype(case.dtype)
    if sliding.is_conv:
        inputs = [x, sliding.w.astype(case.dtype), *([] if sliding.bias is None else [sliding.bias])]
        return None if op.epilogue else ("Conv", inputs, attributes | {"group": op.groups})
    attributes |= {"kernel_shape": op.window, "ceil_mode": op.ceil_mode}
    if op.kind == "avg":
        return "AveragePool", [x], attributes | {"count_include_pad": op.count_include_pad}
    return ("MaxPool", [x], attributes) if op.kind == "max" else None
