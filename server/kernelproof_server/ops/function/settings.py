"""PyTorch's global switches, set for a while and then put back."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

# The switches belong to the process, so two verdicts at once would put back each other's values.
_SWITCHES = threading.RLock()

# PyTorch 2.9 gave each backend its own switch for the precision of float32 products.
CAN_FORCE_IEEE = hasattr(torch.backends, "fp32_precision")


@contextlib.contextmanager
def plain_operators() -> Iterator[None]:
    """Makes attention, recurrent layers and batch norm trace as their formulas, not as a library's fused kernels."""
    with (
        _SWITCHES,
        sdpa_kernel(SDPBackend.MATH),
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
            for backend in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv):
                stack.enter_context(_setting(backend, "fp32_precision", "ieee"))
        stack.enter_context(_setting(backends.cudnn, "benchmark", False))
        stack.enter_context(_setting(backends.cudnn, "deterministic", True))
        yield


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
