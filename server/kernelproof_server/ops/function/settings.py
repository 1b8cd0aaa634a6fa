"""PyTorch's global switches, set for a while and then put back."""

import contextlib
import itertools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

# The switches belong to the process, so two verdicts at once would put back each other's values.
_SWITCHES = threading.RLock()

# PyTorch 2.9 gave each backend its own switch for the precision of float32 products.
CAN_FORCE_IEEE = hasattr(torch.backends, "fp32_precision")
# Each comes after its parent.
_PRECISION_SWITCHES = (("generic", "all"), *itertools.product(("cuda", "mkldnn"), ("all", "matmul", "conv")))


@contextlib.contextmanager
def plain_operators() -> Iterator[None]:
    """Makes attention, recurrent layers and batch norm trace as their formulas, not as a library's fused kernels."""
    with (
        _SWITCHES,
        sdpa_kernel(SDPBackend.MATH),
        torch.autograd.set_detect_anomaly(False),  # It would look for NaN in tensors that hold no data.
        _setting(torch.backends.cudnn, "enabled", False),
        _setting(torch.backends.mkldnn, "enabled", False),
        torch.compiler.set_stance("force_eager"),
        _setting(torch._dynamo.config, "error_on_nested_fx_trace", False),
        torch._dispatch.python.enable_python_dispatcher(),
    ):
        yield


@contextlib.contextmanager
def reference_arithmetic(device: torch.device) -> Iterator[None]:
    """Makes every step compute in its tensors' own dtype, and give the same bits each time."""
    backends = torch.backends
    with _SWITCHES, contextlib.ExitStack() as stack, torch.no_grad(), torch.autocast(device.type, enabled=False):
        if CAN_FORCE_IEEE:
            _force_ieee(stack)
        stack.enter_context(_setting(backends.cudnn, "benchmark", False))
        stack.enter_context(_setting(backends.cudnn, "deterministic", True))
        yield


def _force_ieee(stack: contextlib.ExitStack) -> None:
    """A switch that is unset reads as its parent does, and putting that value back would stop it from following."""
    for backend, op in _PRECISION_SWITCHES:
        if (before := torch._C._get_fp32_precision_getter(backend, op)) != "ieee":
            stack.callback(torch._C._set_fp32_precision_setter, backend, op, before)
            torch._C._set_fp32_precision_setter(backend, op, "ieee")


@contextlib.contextmanager
def without_atomics() -> Iterator[None]:
    """This is only for steps that have such a form, since PyTorch prints a warning for each of the others."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)


@contextlib.contextmanager
def _setting(owner: Any, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    _set(owner, name, value)
    try:
        yield
    finally:
        _set(owner, name, before)


def _set(owner: Any, name: str, value: object) -> None:
    # PyTorch's own test utilities, which people who write a backend import, freeze these switches.
    with torch.backends.__allow_nonbracketed_mutation():
        setattr(owner, name, value)
