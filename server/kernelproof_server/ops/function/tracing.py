"""Records a function's steps. It runs on fake tensors, which hold no data, so nothing of the caller's can change."""

import contextlib
import logging
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.fx.traceback
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from kernelproof._errors import InvalidArgument

from .graph import Step, in_order, is_random, leaf, mapped, name_of, named, specs_of
from .settings import plain_operators

_LIBRARY_FOLDERS = (str(Path(torch.__file__).parent), str(Path(__file__).parent), contextlib.__file__, "<")


def trace(
    function: Callable[..., Any], inputs: Sequence[Any], on_result: Callable[[Any], None] | None = None
) -> list[Step]:
    """Gives the step of each tensor that the function returns, with no step in place. `on_result` sees the whole."""
    flat, structure = tree_flatten(tuple(inputs))
    tensors = [value for value in flat if isinstance(value, torch.Tensor)]
    labels = _Labels()

    def on_tensors(*fakes: torch.Tensor) -> list[Any]:
        remaining = iter(fakes)
        values = [next(remaining) if isinstance(value, torch.Tensor) else value for value in flat]
        with _StandIns(), labels, _LstmStates():
            result = function(*tree_unflatten(values, structure))
        if on_result:
            on_result(result)
        return tensors_in(result)

    try:
        with plain_operators(), _modules_restored(function), _quiet(), torch.fx.traceback.preserve_node_meta():
            graph = make_fx(on_tensors, tracing_mode="fake", _allow_non_fake_inputs=True)(*tensors)
            if any(_writes(node.target) for node in graph.graph.nodes):
                graph, tensors = _without_writes(graph, tensors)
    except Exception as error:
        raise _untraceable(error, labels.failed) from error
    outputs = _steps(graph, tensors)
    if not outputs:
        raise InvalidArgument("op: the function returns no tensor; if it works in place, return what it writes to")
    for step in in_order(outputs):
        if is_random(step.op, step.arguments):
            raise InvalidArgument(
                f"op: the step {step.origin} draws random numbers, so the function has no one right answer; put the "
                "module in eval() mode, or draw the numbers outside and pass them to the function and the kernel"
            )
    return outputs


def tensors_in(result: object) -> list[torch.Tensor]:
    return [value for value in tree_leaves(result) if isinstance(value, torch.Tensor)]


class _Labels(TorchDispatchMode):  # type: ignore[misc]
    """Labels each recorded step with its operator and the line that called it."""

    failed = ""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        label = f"{name_of(op).strip('_')}{_line(traceback.walk_stack(sys._getframe()))}"
        torch.fx.traceback.set_stack_trace([label])
        self.failed = label
        result = op(*args, **(kwargs or {}))
        self.failed = ""
        return result


class _StandIns(TorchDispatchMode):  # type: ignore[misc]
    """Gives a fake stand-in to a real tensor that a step writes to, such as a buffer. PyTorch would change it."""

    def __init__(self) -> None:
        super().__init__()
        self._fakes: dict[torch.Tensor, torch.Tensor] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def stand_in(tensor: torch.Tensor) -> torch.Tensor:
            if _writes(op) and not isinstance(tensor, FakeTensor) and tensor not in self._fakes:
                self._fakes[tensor] = torch.ops.aten.alias(tensor)
            return self._fakes.get(tensor, tensor)

        args, kwargs = tree_map_only(torch.Tensor, stand_in, (args, kwargs or {}))
        return op(*args, **kwargs)


class _LstmStates(TorchFunctionMode):  # type: ignore[misc]
    """PyTorch 2.11 traces an LSTM's last states with an axis too many."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is not torch.lstm:
            return result
        first_states = next(value for value in args if isinstance(value, tuple | list))
        return result[0], *(last.reshape(first.shape) for last, first in zip(result[1:], first_states, strict=True))


def _line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The innermost line of the function's own code. A module of PyTorch's has none."""
    for frame, number in frames:
        if frame.f_code.co_filename == __file__ and frame.f_code.co_name == "on_tensors":
            break
        if not frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
            return f" ({Path(frame.f_code.co_filename).name}, line {number})"
    return ""


def _untraceable(error: Exception, step: str) -> InvalidArgument:
    place = step or _line(reversed(list(traceback.walk_tb(error.__traceback__)))).strip(" ()")
    reason = str(error).strip().partition("\n")[0].rstrip(".")
    if "DataDependent" in type(error).__name__:
        reason = "Python code depends on a tensor's values; write that choice with torch.where, or make it outside"
    else:
        reason += "; the function must run on these inputs, with PyTorch's own operators alone"
    return InvalidArgument(f"op: the function cannot be traced{f' at {place}' if place else ''}: {reason}")


def _writes(op: Any) -> bool:
    return hasattr(op, "_schema") and op._schema.is_mutable


def _without_writes(graph: Any, tensors: list[torch.Tensor]) -> tuple[Any, list[torch.Tensor]]:
    """Parameters and buffers become inputs, since only writes to inputs can be taken out."""
    names = list(dict.fromkeys(node.target for node in graph.graph.find_nodes(op="get_attr")))

    def run(*values: torch.Tensor) -> Any:
        held = dict(zip(names, values[len(tensors) :], strict=True))
        known = {node: held[node.target] for node in graph.graph.find_nodes(op="get_attr")}
        return torch.fx.Interpreter(graph).run(*values[: len(tensors)], initial_env=known)

    every = [tensor.detach() for tensor in (*tensors, *(getattr(graph, name) for name in names))]
    with torch.no_grad(), torch._C._DisableAutocast():
        return make_fx(torch.func.functionalize(run), tracing_mode="fake")(*every), every


def _steps(graph: Any, tensors: Sequence[torch.Tensor]) -> list[Step]:
    steps, remaining = {}, enumerate(tensors, 1)
    for node in graph.graph.nodes:
        if node.op == "placeholder":
            number, tensor = next(remaining)
            steps[node] = replace(leaf(tensor), origin=f"tensor {number}")
        elif node.op == "get_attr":
            steps[node] = leaf(getattr(graph, node.target))
        elif node.op == "call_function":
            arguments = mapped(named(node.target, node.args, node.kwargs), torch.fx.Node, steps.get)
            origin = node.meta.get("stack_trace") or name_of(node.target)
            steps[node] = Step(node.target, arguments, specs_of(node.meta.get("val")), origin)
    return [steps[node] for node in tree_leaves(graph.graph.output_node().args)]


@contextlib.contextmanager
def _modules_restored(function: object) -> Iterator[None]:
    """A module may keep a result, such as a hidden state or a gradient, and must not be left holding a fake one."""
    states: dict[torch.nn.Module, list[tuple[dict[str, Any], dict[str, Any]]]] = {}
    gradients: dict[torch.Tensor, torch.Tensor | None] = {}
    thread = threading.get_ident()

    def remember(root: object, *_: object) -> None:
        if isinstance(root, torch.nn.Module) and root not in states and threading.get_ident() == thread:
            for module in root.modules():
                tables = vars(module), module._buffers  # A scripted module's buffers are no dict.
                states.setdefault(module, [(held, dict(held)) for held in tables if isinstance(held, dict)])
            for parameter in root.parameters():
                gradients.setdefault(parameter, parameter.grad if parameter.is_leaf else None)

    remember(getattr(function, "__self__", function))
    try:
        with torch.nn.modules.module.register_module_forward_pre_hook(remember), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*when there are global hooks")
            yield
    finally:
        for held, before in (pair for pairs in states.values() for pair in pairs):
            held.clear()
            held.update(before)
        for parameter, gradient in gradients.items():
            parameter.grad = gradient


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """PyTorch logs a traceback for each step that fails on fake tensors, and the error says the same."""
    loggers = [logging.getLogger(f"torch.{name}") for name in ("_subclasses.fake_tensor", "fx.experimental.recording")]

    def drop(_: logging.LogRecord) -> bool:
        return False

    for logger in loggers:
        logger.addFilter(drop)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(drop)
