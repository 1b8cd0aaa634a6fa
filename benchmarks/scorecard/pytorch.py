"""Correct outputs from PyTorch, on the CPU or with cuDNN on a GPU."""

import functools
import itertools
import re

import torch
from torch.nn import functional

import kernelproof as kp

from .plain import FUNCTIONS, evaluate
from .regrouped import REGROUPED
from .score import TRANSFORM_KERNEL

_TRANSFORM = re.compile(r"winograd|fft|nnpack|cgemm|cf32|complex", re.IGNORECASE)
TORCH_FUNCTIONS = {name: getattr(functional, name, None) or getattr(torch, name, None) for name in FUNCTIONS} | {
    "min": torch.minimum,
    "max": torch.maximum,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}


def to_torch(array, dtype, device):
    bits = torch.from_numpy(array.astype(dtype).view(f"i{dtype.itemsize}"))
    return bits.view(getattr(torch, dtype.name)).to(device)


def run(plain, device="cpu", memory_format=None):
    """None for a problem that PyTorch does not take."""
    case, op, sliding = plain.case, plain.case.op, plain.sliding
    inputs = [None if tensor is None else to_torch(tensor, case.dtype, device) for tensor in case.inputs]
    if isinstance(op, kp.Elementwise):
        return evaluate(op.expression, inputs, TORCH_FUNCTIONS)
    if isinstance(op, kp.TopK):
        return tuple(torch.topk(inputs[0], op.k, op.axis, op.largest, op.sorted))
    last = op.layout == "channels_last"
    x = (inputs[0].movedim(-1, 1) if last else inputs[0]).contiguous(
        memory_format=memory_format or torch.contiguous_format
    )
    outputs = (
        _conv(op, x, inputs[1].movedim(-1, 1) if last else inputs[1], inputs[2]) if sliding.is_conv else _pool(op, x)
    )
    if outputs is None:
        return None
    outputs = [output.movedim(1, -1) if last else output for output in outputs]
    if sliding.is_conv and op.epilogue:
        return evaluate(op.epilogue, [outputs[0], *inputs[3:]], TORCH_FUNCTIONS, "yabc")
    return tuple(outputs) if len(outputs) == 2 else outputs[0]


def on_cpu(plain):
    yield from _in_each_memory_format("pytorch cpu", plain, "cpu")


def on_gpu(plain):
    if not isinstance(plain.case.op, kp.Conv):
        yield from _in_each_memory_format("pytorch cuda", plain, "cuda")
        return
    for tuned, memory_format in itertools.product((False, True), _memory_formats(plain)):
        with torch.backends.cudnn.flags(enabled=True, benchmark=tuned, allow_tf32=False):
            output, transform = profiled(functools.partial(run, plain, "cuda", memory_format))
        yield "pytorch cuda" + TRANSFORM_KERNEL * transform, output


def profiled(convolve):
    """The output, and whether a Winograd or FFT kernel gave it. The first call may try every algorithm."""
    convolve()
    with torch.profiler.profile() as profile:
        output = convolve().cpu()
    return output, any(_TRANSFORM.search(event.name) for event in profile.events())


def _memory_formats(plain):
    other = {2: [torch.channels_last], 3: [torch.channels_last_3d]}.get(plain.sliding.rank, []) if plain.sliding else []
    return [None, *other]


def _in_each_memory_format(name, plain, device):
    for memory_format in _memory_formats(plain):
        if (output := run(plain, device, memory_format)) is not None:
            yield name, output
    case = plain.case
    for form in REGROUPED.get(getattr(case.op, "expression", None), ()):
        output = evaluate(form, [to_torch(tensor, case.dtype, device) for tensor in case.inputs], TORCH_FUNCTIONS)
        if output.isfinite().all():  # another order may overflow where the written one does not
            yield f"{name}, regrouped", output


def _conv(op, x, w, bias):
    padding = [before for before, _ in op.padding]
    if any(before != after for before, after in op.padding):
        x, padding = functional.pad(x, [side for sides in op.padding[::-1] for side in sides]), 0
    return [getattr(functional, f"conv{x.ndim - 2}d")(x, w, bias, op.stride, padding, op.dilation, op.groups)]


def _pool(op, x):
    rank, padding = x.ndim - 2, [before for before, _ in op.padding]
    if any(before != after for before, after in op.padding):
        return None
    if op.kind in ("max", "min", "absmax"):
        keys = {"max": x, "min": -x, "absmax": x.abs()}[op.kind]
        pool = getattr(functional, f"max_pool{rank}d")
        values, indices = pool(keys, op.window, op.stride, padding, op.dilation, op.ceil_mode, True)
        return [-values if op.kind == "min" else values, indices][: 1 + op.return_indices]
    if op.window == x.shape[2:] and not any(padding):
        return [(x.mean if op.kind == "avg" else x.sum)(tuple(range(2, x.ndim)), keepdim=True)]
    lacking = rank == 3 and x.element_size() == 2 and not x.is_cuda
    if lacking or op.kind == "sum" or max(op.dilation) > 1 or any(map(int.__lt__, x.shape[2:], op.window)):
        return None
    return [
        getattr(functional, f"avg_pool{rank}d")(x, op.window, op.stride, padding, op.ceil_mode, op.count_include_pad)
    ]
