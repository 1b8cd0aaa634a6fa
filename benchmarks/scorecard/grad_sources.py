"""Gradients from libraries. Each source yields a name, an output, and the cheaper arithmetic that it may use."""

import torch
from torch.nn import functional

import kernelproof as kp
from kernelproof._tensors import as_array

from .cases import FLOAT32
from .pytorch import to_torch

_DATA_ALGORITHMS = {"atomics": 0, "FFT": 2, "tiled FFT": 3, "Winograd": 4, "unfused Winograd": 5}
_FILTER_ALGORITHMS = {"atomics": 0, "FFT": 2, "atomics with a workspace": 3, "unfused Winograd": 5, "tiled FFT": 6}


def in_pytorch(op, wrt, tensors):
    """Returns what PyTorch gives for tensors with channels first, by autograd where it is a gradient."""
    inputs = {name: tensor.detach().requires_grad_(name == wrt) for name, tensor in tensors.items() if name != "dy"}
    y = _forward(op, *inputs.values())
    return y if wrt is None else torch.autograd.grad(y, inputs[wrt], tensors["dy"])[0]


def _forward(op, x, w=None, bias=None):
    rank, padding = x.ndim - 2, [before for before, _ in op.padding]
    if isinstance(op, kp.Conv):
        return getattr(functional, f"conv{rank}d")(x, w, bias, op.stride, padding, op.dilation, op.groups)
    if isinstance(op, kp.ConvTranspose):
        function = getattr(functional, f"conv_transpose{rank}d")
        return function(x, w, bias, op.stride, padding, op.output_padding, op.groups, op.dilation)
    if op.kind in ("avg", "sum"):
        x, extra = (x[:, :, None], [1]) if rank == 1 else (x, [])  # In one dimension, there is no divisor to choose.
        steps = [*extra, *op.window], [*extra, *op.stride], [0] * len(extra) + padding
        divisor = 1 if op.kind == "sum" else None
        y = getattr(functional, f"avg_pool{x.ndim - 2}d")(x, *steps, op.ceil_mode, op.count_include_pad, divisor)
        return y[:, :, 0] if extra else y
    keys = {"max": x, "min": -x, "absmax": x.abs()}[op.kind]
    y = getattr(functional, f"max_pool{rank}d")(keys, op.window, op.stride, padding, op.dilation, op.ceil_mode)
    return -y if op.kind == "min" else y


def pytorch_on_cpu(case):
    half, pool = case.dtype != FLOAT32, isinstance(case.forward, kp.Pool)
    if not (half and pool and case.forward.kind in ("avg", "sum") and len(case.forward.window) == 3):  # It has none.
        name = f"PyTorch's CPU, {'Pool' if pool else 'convolutions'} in {'16 bits' if half else 'float32'}"
        yield name, _output(case, _run(case, _channels_first(case, _on(case, "cpu")))), ("half_accumulate",) * half


def pytorch_on_gpu(case):
    for name, output, uses in cuda_outputs(case, _on(case, "cuda")):
        yield name, _output(case, output), uses


def cuda_outputs(case, inputs):
    """Yields tensors with channels first, from `inputs` that are on the GPU and in the case's layout."""
    op, tensors, half = case.forward, _channels_first(case, inputs), inputs[0].element_size() == 2
    if isinstance(op, kp.Pool):
        if op.kind in ("avg", "sum") and any(before for before, _ in op.padding):
            # With channels last, PyTorch 2.11's avg_pool2d backward ignores the padding. Verify says so.
            tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        atomics = len(op.window) == 3
        yield (
            f"PyTorch's CUDA Pool{', with atomics' * atomics}",
            _run(case, tensors),
            ("half_accumulate",) * (atomics and half),
        )
        return
    # Without a stride, cuDNN may choose a transform. In 16 bits, it may add to a data gradient with atomics.
    uses = ("transform",) * (case.wrt != "bias" and max(op.stride) == 1 < max(tensors["w"].shape[2:]))
    uses += ("half_accumulate",) * (half and case.wrt == (None if case.is_transposed else "x"))
    name = f"cuDNN in {'16 bits' if half else 'float32'}"
    if half and case.wrt == "w" and len(op.stride) == 3 and tensors["w"].shape[1] == 1 < op.groups:
        name, uses = "PyTorch's own depthwise 3-D weight gradient in 16 bits", ("half_accumulate",)
    for tf32 in (False,) if half or case.wrt == "bias" else (False, True):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=tf32):
            output = _run(case, tensors)
        yield name + ", free to use TF32" * tf32, output, uses + ("tf32",) * tf32


def cudnn_algorithms(case):
    """PyTorch cannot name an algorithm, so cuDNN is called directly."""
    from .gpu_shortcuts import TYPES, described

    op = case.forward
    if not isinstance(op, kp.Conv) or case.wrt == "bias" or len(op.stride) != 2 or case.dtype not in TYPES:
        return
    dy, x, w = (to_torch(case.tensors[name], case.dtype, "cuda") for name in ("dy", "x", "w"))
    for name, algorithm in (_DATA_ALGORITHMS if case.wrt == "x" else _FILTER_ALGORITHMS).items():
        output = torch.empty_like(x if case.wrt == "x" else w)
        tensors = (output, w, dy) if case.wrt == "x" else (x, output, dy)
        call = described(op, [before for before, _ in op.padding], case.dtype, *tensors)
        if case.wrt == "x":
            failed = call.cudnn.cudnnConvolutionBackwardData(
                *call.start, *call.w, *call.y, *call.by(algorithm), *call.x
            )
        else:
            failed = call.cudnn.cudnnConvolutionBackwardFilter(
                *call.start, *call.x, *call.y, *call.by(algorithm), *call.w
            )
        uses = ("half_accumulate",) * (case.dtype != FLOAT32) if "atomics" in name else ("transform",)
        if not failed:
            yield f"cuDNN's {name}, for {case.wrt}", _output(case, output), uses


def own_kernels(case):
    yield "kernelproof", kp.run(case.op, *case.inputs), ()


SOURCES = {"torch": pytorch_on_cpu, "cuda": pytorch_on_gpu, "algorithms": cudnn_algorithms, "kernelproof": own_kernels}


def _on(case, device):
    return [to_torch(array, case.dtype, device) for array in case.inputs]


def _channels_first(case, inputs):
    """Returns views by name, which still lie in memory as the case's layout says."""
    views = (each.movedim(-1, 1) if case.channels_last and each.ndim > 1 else each for each in inputs)
    return dict(zip(case.tensors, views, strict=True))


def _run(case, tensors):
    return in_pytorch(case.forward, case.wrt, tensors)


def _output(case, tensor):
    return case.in_layout(as_array("output", tensor))
