"""Knows which module each call belongs to, in the forward and in the backward."""

import bisect
import contextlib
import threading
import warnings
import weakref
from collections.abc import Iterator

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils.weak import WeakTensorKeyDictionary

OUTSIDE = "Global"


class Modules:
    """It gives the names of `torch.utils.module_tracker`.

    That tracker cannot tell when a module's backward ends, unless its inputs need gradients. But autograd numbers its
    nodes as it makes them, so a node belongs to the module that was running when its number was given out.
    """

    def __init__(self) -> None:
        self._paths: weakref.WeakKeyDictionary[torch.nn.Module, str] = weakref.WeakKeyDictionary()
        self._owners = WeakTensorKeyDictionary()  # This has the module of each parameter.
        # A checkpointed module runs again inside a node's backward, so each is kept with the node that it runs under.
        self._running: list[tuple[str, object]] = []
        self._first_numbers, self._makers = [0], [OUTSIDE]

    @contextlib.contextmanager
    def tracked(self) -> Iterator[None]:
        thread = threading.get_ident()

        def enter(module: torch.nn.Module, *_: object) -> None:
            if threading.get_ident() == thread:
                self._enter(module)

        def leave(*_: object) -> None:
            if threading.get_ident() == thread and self._running:
                self._running.pop()
                self._mark()

        with (
            register_module_forward_pre_hook(enter),
            register_module_forward_hook(leave, always_call=True),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", ".*when there are global hooks")
            try:
                yield
            finally:
                self._running.clear()
                self._mark()

    def current(self) -> tuple[str, bool]:
        """The module's path, and whether the call is part of its backward."""
        node = torch._C._current_autograd_node()
        path, under = self._running[-1] if self._running else (OUTSIDE, None)
        if node is None or node is under:
            return path, False
        if hasattr(node, "variable"):  # This node adds up a parameter's gradient.
            return self._owners.get(node.variable, OUTSIDE), True
        return self._makers[bisect.bisect_right(self._first_numbers, node._sequence_nr()) - 1], True

    def _enter(self, module: torch.nn.Module) -> None:
        if module not in self._paths:
            for path, part in module.named_modules(prefix=type(module).__name__):
                self._paths[part] = path
                self._owners.update(dict.fromkeys(part.parameters(recurse=False), path))
        self._running.append((self._paths[module], torch._C._current_autograd_node()))
        self._mark()

    def _mark(self) -> None:
        number, path = torch.autograd._get_sequence_nr(), self._running[-1][0] if self._running else OUTSIDE
        if self._first_numbers[-1] == number:
            self._makers[-1] = path
        else:
            self._first_numbers.append(number)
            self._makers.append(path)
