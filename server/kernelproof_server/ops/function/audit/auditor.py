"""The dispatch mode, and what it does with each call: leave it out, refuse it or judge it."""

import contextlib
import functools
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from kernelproof._arguments import refuse
from kernelproof._audit.result import AuditResult, Site
from kernelproof._criteria import Criteria
from kernelproof._report import Report

from ..tracing import tensors_in
from .calls import Call
from .judging import Definition, judge
from .modules import Modules
from .refusals import is_dense, why_not_judged
from .snapshot import Snapshot
from .switches import allowed_by_pytorch

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_INCONCLUSIVE = "its bound is so wide that zeros would pass"
_SPLIT = (
    "its definition was never used, since PyTorch runs a composite op before an audit can see it; register its kernel "
    "for a device, or audit under torch.inference_mode()"
)


class Auditor:
    def __init__(
        self,
        result: AuditResult,
        criteria: Criteria,
        definitions: Mapping[Any, Definition],
        repeats: int | None,
        verify_op: Callable[..., Report],
    ) -> None:
        self._result, self._criteria, self._repeats, self._verify_op = result, criteria, repeats, verify_op
        self._definitions = {_as_op(op): definition for op, definition in definitions.items()}
        self._unmet = {op for op in self._definitions if _may_be_split(op)}
        self._modules = Modules()
        self._attempts: Counter[Hashable] = Counter()
        self._reasons: dict[Hashable, str | None] = {}  # This is None once a call of that key has been judged.
        self._stopped = False
        self._compiled_call: FrameType | None = None

    @contextlib.contextmanager
    def running(self, advance: Callable[..., None]) -> Iterator[None]:
        """Verdicts are reached on another thread, which has none of the caller's modes, autocast or streams.

        The backward stays on the caller's thread, so that all its nodes are numbered by one counter.
        """
        self._advance, self._stopped = advance, False
        with (
            ThreadPoolExecutor(1, "kernelproof-audit") as self._worker,
            self._modules.tracked(),
            # Without this, a function that is met under a mode is never compiled again.
            torch.compiler.set_stance("force_eager"),
            torch.autograd.set_multithreading_enabled(False),
            _Mode(self),
        ):
            try:
                yield
            finally:
                self._stopped, self._compiled_call = True, None
                for name in sorted({str(getattr(op, "overloadpacket", op)) for op in self._unmet}):
                    self.refuse(name, _SPLIT)
                self._unmet.clear()

    def definition_of(self, op: Any) -> Definition | None:
        return self._definitions.get(op) or self._definitions.get(op.overloadpacket)

    def handle(self, call: Call, run: Callable[[], Any]) -> Any:
        definition = self.definition_of(call.op)
        if not (definition or call.computes):
            return run()
        self._unmet -= {call.op, call.op.overloadpacket}
        site = Site(str(call.op.overloadpacket), *self._modules.current())
        self._count_if_compiled()
        if reason := why_not_judged(call, is_defined=definition is not None):
            self._result._refuse(site, reason)
            return run()
        key = site, call.signature()
        if self._attempts[key] == self._repeats:
            if reason := self._reasons[key]:
                self._result._refuse(site, reason)
            else:
                self._result.repeated += 1
            return run()
        with _unobserved():
            snapshot = Snapshot(call)
        returned = run()
        started = time.perf_counter()
        with _unobserved():
            criteria = replace(self._criteria, allow=(*self._criteria.allow, *allowed_by_pytorch(call)))
            _wait_for([*call.tensors, *tensors_in(returned)])
        outcome = self._worker.submit(self._judge, snapshot, returned, call.written, definition, criteria).result()
        self._attempts[key] += 1
        if isinstance(outcome, str):
            self._reasons.setdefault(key, outcome)
            self._result._refuse(site, outcome, is_error=definition is not None and outcome != _INCONCLUSIVE)
        else:
            self._reasons[key] = None
            self._result._add(site, outcome, time.perf_counter() - started)
        self._advance()
        return returned

    def refuse(self, name: str, reason: str) -> None:
        self._result._refuse(Site(name, *self._modules.current()), reason)

    def _judge(
        self,
        snapshot: Snapshot,
        returned: Any,
        written: list[torch.Tensor],
        definition: Definition | None,
        criteria: Criteria,
    ) -> Report | str:
        """Gives a verdict, or the reason why there is none. Nothing that goes wrong here may stop the model."""
        if not all(map(is_dense, tensors_in(returned))):
            return "it gives a sparse, nested, quantized or meta tensor"
        try:
            with torch.autograd.set_multithreading_enabled(False):
                call, damage = snapshot.restored(tensors_in(returned))
                report = judge(call, returned, written, definition, criteria, self._checkpoint, self._verify_op)
        except Exception as error:
            return str(error).removeprefix("op: ").partition("\n")[0] or type(error).__name__
        if damage:
            return replace(report, verdict="wrong", findings=(*damage, *report.findings))
        return _INCONCLUSIVE if report.verdict == "inconclusive" else report

    def _checkpoint(self) -> None:
        if self._stopped:
            raise CancelledError

    def _count_if_compiled(self) -> None:
        """Counts each call of a compiled function or module once."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is _compiled_code()]
        previous, self._compiled_call = self._compiled_call, frames[-1] if frames else None
        if self._compiled_call not in (None, previous):
            self.refuse("torch.compile", "it runs eagerly in an audit; judge its compiled kernels with kp.verify")


class _Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, auditor: Auditor) -> None:
        super().__init__()
        self._auditor = auditor

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, torch._ops.HigherOrderOperator):
            self._auditor.refuse(f"higher_order.{op.name()}", "it takes functions, whose calls are not seen")
            return op(*args, **kwargs)
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # A subclass, such as DTensor, makes calls on plain tensors, which come back here.
        call = Call.of(op, args, kwargs)
        if _is_composite(call) and not self._auditor.definition_of(op):
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        return self._auditor.handle(call, lambda: op(*args, **kwargs))


def _is_composite(call: Call) -> bool:
    """In inference mode, a call such as `linear` arrives whole, though it only makes other calls."""
    name, has_kernel = call.op.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    if call.op.namespace == "prim" or not has_kernel(name, _COMPOSITE):
        return False
    if any(one.layout != torch.strided or one.is_nested or one.is_quantized for one in call.tensors):
        return False
    return not any(has_kernel(name, torch._C._dispatch_key_for_device(one.device.type)) for one in call.tensors)


def _may_be_split(op: Any) -> bool:
    """Whether it is composite, as an extension's op is if its kernel was registered with no dispatch key."""
    overloads = [op] if isinstance(op, torch._ops.OpOverload) else [getattr(op, name) for name in op.overloads()]
    names = filter(torch._C._dispatch_has_kernel, (one.name() for one in overloads))
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(name, _COMPOSITE) for name in names)


@functools.cache
def _compiled_code() -> CodeType:
    """Everything that `torch.compile` returns runs in a wrapper with this code."""
    code: CodeType = torch.compile(lambda: None, backend="eager").__code__
    return code


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """The caller's other modes, such as a FLOP counter, must not see our calls."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def _wait_for(tensors: list[torch.Tensor]) -> None:
    for device in {tensor.device for tensor in tensors if not tensor.is_cpu}:
        torch.get_device_module(device).synchronize(device)


def _as_op(op: Any) -> Any:
    op = getattr(op, "_opoverload", op)  # `torch.library.custom_op` returns a wrapper.
    if not isinstance(op, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        raise refuse("definitions", "keys that are ops, such as torch.ops.mine.swiglu", op)
    return op
