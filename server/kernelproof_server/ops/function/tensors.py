"""Reads the inputs of a function and the outputs of its kernel, and finds the device that they are on."""

import socket
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from kernelproof._arguments import refuse
from kernelproof._dtypes import Array
from kernelproof._errors import InvalidArgument
from kernelproof._fill import Fill
from kernelproof._overlap import shares_memory
from kernelproof._report import Device
from kernelproof._tensors import as_array, outputs_in, to_torch

from ...backend import host_device
from .graph import Step, given, in_order


def as_torch(value: Any) -> Any:
    """Other libraries' tensors become PyTorch's. Numbers, modules and the like reach the function as they are."""

    def convert(part: Any) -> Any:
        is_array = isinstance(part, Fill | np.ndarray) or hasattr(part, "__dlpack__")
        if isinstance(part, torch.Tensor) and (part.layout != torch.strided or part.is_nested):
            raise InvalidArgument("inputs: expected dense tensors; convert a sparse or nested one, as with to_dense()")
        if isinstance(part, torch.Tensor) or not is_array:
            return part
        if hasattr(part, "__cuda_array_interface__"):
            return torch.from_dlpack(part)
        return to_torch(torch, np.array(as_array("inputs", part), order="C"))

    return tree_map(convert, value)


def in_order_of(due: Any, actual: Any) -> Any:
    """Where the function and the kernel both give a dict, their outputs are matched by key."""
    if isinstance(due, Mapping) and isinstance(actual, Mapping):
        keys = [key for key, value in due.items() if key in actual or value is not None]
        if set(keys) != set(actual):
            raise refuse("actual", f"the function's keys, {keys}, with None for any to leave out", list(actual))
        return {key: in_order_of(due[key], actual[key]) for key in keys}
    if isinstance(due, tuple | list) and isinstance(actual, tuple | list) and len(due) == len(actual):
        return tuple(map(in_order_of, due, actual))
    return actual


def kernel_outputs(actual: object, count: int) -> list[Any]:
    """Flattens them as the function's are. A None stands for a None of the function's, or skips an output."""
    parts: list[Any] = []
    for part in actual.values() if isinstance(actual, dict) else outputs_in(actual):
        holds_tensors = isinstance(part, tuple | list | dict) and any(
            hasattr(one, "shape") for one in tree_leaves(part)
        )
        parts += tree_leaves(part) if holds_tensors else [part]
    return parts if len(parts) == count else [part for part in parts if part is not None]


def host_array(output: object) -> Array:
    array = as_array("actual", output)
    return array.view(np.uint8) if array.dtype == bool else array


def refuse_overlap(outputs: Sequence[Step], actual: Sequence[object]) -> None:
    """A function that only makes a view of its input is rightly answered with one."""
    read = [step.first for step in in_order(outputs) if step.op is given]
    for output, answer in zip(outputs, actual, strict=False):
        is_view = all(
            step.op is given or step.name == "getitem" or getattr(step.op, "is_view", False)
            for step in in_order([output])
        )
        if not is_view and any(shares_memory(answer, tensor) for tensor in read):
            raise InvalidArgument(
                "actual: it shares memory with an input, which the kernel may have overwritten; "
                "copy that input before the kernel runs, and pass the copy"
            )


def device_of(outputs: Sequence[Step]) -> torch.device:
    """The GPU that holds an input, or else the CPU. Other accelerators may lack float64."""
    devices = [step.first.device for step in in_order(outputs) if step.op is given]
    if any(device.type == "meta" for device in devices):
        raise InvalidArgument("inputs: expected tensors that hold data, got one on the meta device")
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def describe_device(device: torch.device) -> Device:
    if device.type == "cpu":
        return host_device()
    properties = torch.cuda.get_device_properties(device)
    return Device("cuda", properties.name, f"GPU-{properties.uuid}", socket.gethostname(), "")
