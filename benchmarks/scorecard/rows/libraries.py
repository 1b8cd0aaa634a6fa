"""The libraries' own kernels. Each source yields a name and a tuple of outputs, for the cases that it can run."""

import contextlib
import functools
import warnings

import numpy as np

import kernelproof as kp
from kernelproof._tensors import as_array, outputs_in

from .written import visible_keys


def pytorch(case, device):
    import torch
    from torch.nn import functional

    from ..pytorch import to_torch

    def placed(x):
        return (
            None if x is None else torch.from_numpy(x).to(device) if x.dtype == bool else to_torch(x, x.dtype, device)
        )

    op, (x, *others) = case.op, map(placed, case.inputs)
    name, outputs = f"PyTorch, {device}", {}
    match op:
        case kp.Reduce():
            outputs[name] = getattr(x, {"max": "amax", "min": "amin"}.get(op.kind, op.kind))(op.axis)
        case kp.Softmax():
            outputs[name] = x.log_softmax(op.axis) if op.log else x.softmax(op.axis)
        case kp.LayerNorm() | kp.RMSNorm():
            norm = functional.layer_norm if isinstance(op, kp.LayerNorm) else functional.rms_norm
            outputs[name] = norm(x, x.shape[-1:], *others, op.eps)
        case kp.Attention(softcap=None):
            mask, is_causal = _sdpa_mask(case)
            for backend in ("MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"):
                chosen = torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, backend))
                # A backend that cannot take the problem warns, and then raises.
                with chosen, warnings.catch_warnings(action="ignore"), contextlib.suppress(RuntimeError):
                    k, v = (tensor.repeat_interleave(x.shape[1] // tensor.shape[1], 1) for tensor in others[:2])
                    out = functional.scaled_dot_product_attention(x, k, v, placed(mask), is_causal=is_causal)
                    outputs[f"{name}, {backend.lower().removesuffix('_attention')} attention"] = out
    for source, output in outputs.items():
        yield source, (as_array(source, output.cpu()), *[None] * getattr(op, "return_lse", False))


def _sdpa_mask(case):
    """Returns one mask that holds all of the case's, or else whether it is causal, which more backends take."""
    op, (q, k, _, mask) = case.op, case.inputs
    square_or_top_left = op.causal != "bottom_right" or q.shape[2] == k.shape[2]
    if mask is None and op.window is None and square_or_top_left:
        return None, bool(op.causal)
    visible = visible_keys(op, q.shape[2], k.shape[2])
    if mask is None or mask.dtype == bool:
        return visible if mask is None else visible & mask, False
    return np.where(visible, mask, np.array(-np.inf, mask.dtype)), False


def jax(case):
    import jax
    from jax import numpy as jnp

    op, x = case.op, case.inputs[0]
    if isinstance(op, kp.Reduce):
        kernel = functools.partial(getattr(jnp, op.kind), axis=op.axis)
    elif isinstance(op, kp.Softmax):
        kernel = functools.partial(jax.nn.log_softmax if op.log else jax.nn.softmax, axis=op.axis)
    else:
        return
    with jax.default_device(jax.devices("cpu")[0]):
        yield "JAX, cpu", (np.asarray(jax.jit(kernel)(x)),)


def onnx_runtime(case):
    import onnxruntime
    from onnx import helper

    op, inputs = case.op, list(case.inputs)
    if case.dtype.name == "bfloat16" or isinstance(op, kp.Reduce | kp.Attention):
        return
    if isinstance(op, kp.Softmax):
        name, attributes = "LogSoftmax" if op.log else "Softmax", {"axis": op.axis}
    else:
        name = "LayerNormalization" if isinstance(op, kp.LayerNorm) else "RMSNormalization"
        attributes = {"epsilon": op.eps}
        inputs[1] = np.ones(inputs[0].shape[-1], case.dtype) if inputs[1] is None else inputs[1]
    feed = {f"input{slot}": x for slot, x in enumerate(inputs) if x is not None}
    element = helper.np_dtype_to_tensor_dtype(case.dtype)
    graph = helper.make_graph(
        [helper.make_node(name, list(feed), ["y"], **attributes)],
        name,
        [helper.make_tensor_value_info(key, element, x.shape) for key, x in feed.items()],
        [helper.make_tensor_value_info("y", element, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    yield "ONNX Runtime, cpu", tuple(session.run(None, feed))


def kernelproof(case, device):
    if not isinstance(case.op, kp.Attention):
        yield f"kernelproof, {device}", outputs_in(kp.Client("local", device=device).run(case.op, *case.inputs))


SOURCES = {
    "torch": functools.partial(pytorch, device="cpu"),
    "jax": jax,
    "onnxruntime": onnx_runtime,
    "own": functools.partial(kernelproof, device="cpu"),
    "torch-cuda": functools.partial(pytorch, device="cuda"),
    "own-cuda": functools.partial(kernelproof, device="cuda"),
}
