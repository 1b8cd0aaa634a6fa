"""Honest and faulty outputs of a function."""

import functools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .catalogue import as_function

_BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "memory-efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
}


def as_tuple(outputs):
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


def cast(tensors, dtype):
    return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]


def computed_in(dtype, entry, inputs, **mistake):
    function = as_function(entry, functools.partial(entry.function, **mistake))
    with sdpa_kernel(SDPBackend.MATH):
        return as_tuple(function(*cast(inputs, dtype)))


def honest_outputs(entry, inputs, compiled):
    """Yields each kernel's name and outputs. Eager attention is the unfused one."""
    dtype = inputs[0].dtype
    yield "eager", computed_in(dtype, entry, inputs)
    if dtype != torch.float32:
        yield "float32, rounded once", cast(computed_in(torch.float32, entry, inputs), dtype)
    if compiled is not None:
        yield "torch.compile", as_tuple(as_function(entry, compiled)(*inputs))
    for name, backend in _BACKENDS.items() if entry.has_attention else ():
        on_gpu = inputs[0].is_cuda and (dtype != torch.float32 or name == "memory-efficient")
        if on_gpu or (name == "flash" and not inputs[0].is_cuda):
            with sdpa_kernel(backend):
                outputs = as_tuple(as_function(entry, entry.function)(*inputs))
            yield name, outputs


def faults(entry, inputs):
    """Gives each fault's name, and a function that makes its outputs. All compute in float32 and round once."""
    dtype = inputs[0].dtype

    def mistaken(source, **mistake):
        return cast(computed_in(torch.float32, entry, source, **mistake), dtype)

    def damaged(damage):
        first, *others = computed_in(torch.float32, entry, inputs)
        first = first.clone(memory_format=torch.contiguous_format)
        damage(first.view(-1))
        return cast((first, *others), dtype)

    made = {
        ", ".join(f"{name}={getattr(value, '__name__', value)}" for name, value in mistake.items()): functools.partial(
            mistaken, inputs, **mistake
        )
        for mistake in entry.mistakes
    }
    made |= {name: functools.partial(damaged, damage) for name, damage in _DAMAGE.items()}
    if dtype == torch.float32:
        made["inputs cast to float16"] = lambda: mistaken(cast(inputs, torch.float16))
    return made


def _scale(flat):
    flat.copy_(flat * 1.02)


def _stale_tail(flat):
    tail = max(len(flat) // 100, 1)
    flat[-tail:] = flat[:tail].clone()


def _one_element(flat):
    flat[flat.abs().argmax()] = 0


def _noise(flat):
    flat.copy_(flat * (1 + 0.02 * torch.randn(flat.shape).to(flat.device)))


_DAMAGE = {"2% too large": _scale, "stale tail": _stale_tail, "largest element lost": _one_element, "2% noise": _noise}
