"""Puts kernels and programs on one GPU, each of them once."""

import threading
from functools import lru_cache
from typing import Any

import cupy

from kernelproof._arguments import Shape
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from . import catalogue
from .compiler import cubin_path
from .densify import plan_densify
from .loaded import LoadedProgram
from .program import Launch, Program, Source, Target

_PROGRAMS_KEPT = 1024


class Loader:
    """Thread-safe. Its GPU must be the current one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._modules: dict[Source, Any] = {}
        self._functions: dict[tuple[Source, str], Any] = {}
        self._loading = threading.Lock()
        self.planned = lru_cache(_PROGRAMS_KEPT)(self._planned)
        self.densifier = lru_cache(_PROGRAMS_KEPT)(self._densifier)

    def load(self, program: Program) -> LoadedProgram:
        return LoadedProgram(program, self.function)

    def function(self, launch: Launch) -> Any:
        key = launch.source, launch.entry
        if key not in self._functions:
            path = cubin_path(launch.source, self._target.arch)
            with self._loading:
                if launch.source not in self._modules:
                    self._modules[launch.source] = cupy.RawModule(path=str(path))
                function = self._modules[launch.source].get_function(launch.entry)
                function.max_dynamic_shared_size_bytes = self._target.shared_bytes - function.shared_size_bytes
                self._functions[key] = function
        return self._functions[key]

    def _planned(self, signature: Signature[Any], kernel: str | None = None) -> tuple[str, LoadedProgram]:
        name, program = catalogue.plan(signature, self._target, kernel)
        return name, self.load(program)

    def _densifier(self, spec: TensorSpec, strides: Shape) -> LoadedProgram:
        return self.load(plan_densify(spec, strides))
