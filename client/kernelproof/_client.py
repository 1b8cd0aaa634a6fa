"""The Python entry point: Client, and the module-level shortcuts that use a default one."""

import functools
import os
from collections.abc import Iterable
from typing import Any, Self, cast

from ._arguments import real, refuse
from ._assertion import Message, assert_passed
from ._call import Actual, Call, Execution, NodeOutputs, as_device
from ._criteria import Criteria
from ._dtypes import Array, as_out_dtype
from ._function import Function, is_function, verify_function
from ._libraries import TensorLibrary, gpu_of_inputs, library_named
from ._ops import Conv, Elementwise, Op, Pool, TopK
from ._overlap import refuse_overlap
from ._quantized import Quantized
from ._repeats import Repeats, key_of
from ._report import Report
from ._signature import check_op, input_names
from ._tensors import as_data, as_inputs, outputs_in
from ._timed_engine import Interruptible, TimedEngine
from ._tls import TlsArgument, as_tls
from ._transport import NodeInfo, Transport

LOCAL = "local"
SERVER_TIMEOUT = 600.0


class Client:
    """Runs and verifies ops on a server or in this process. Thread-safe.

    target: "host:port", several of those with commas between, or "local". Default: $KERNELPROOF_SERVER, or "local".
    timeout: seconds for each call, retries included. Default: 600 on a server, and no limit in this process.
    token: the server's bearer token. Default: $KERNELPROOF_TOKEN.
    tls: True to trust the usual authorities, the path of a CA's certificate, or a Tls.
    insecure: True to send the token without TLS to an address other than loopback. Default: $KERNELPROOF_INSECURE.
    """

    def __init__(
        self,
        target: str | None = None,
        *,
        device: str = "auto",
        timeout: float | None = None,
        token: str | None = None,
        tls: TlsArgument = None,
        insecure: bool | None = None,
        _host_name: str | None = None,  # `check` dials each address of a name, and no_proxy may list only the name
    ) -> None:
        self._device = as_device(device)
        target = _default_target() if target is None else target
        self._timeout = _as_timeout(timeout)
        self._transport = _connect(target, self._timeout, token, tls, insecure, _host_name)
        self._embedded = target == LOCAL
        self._repeats = Repeats()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def info(self) -> NodeInfo:
        """The node's version, devices and limits."""
        return self._transport.info()

    def run(self, op: Op, *inputs: object, out_dtype: object = None, tensors: str = "numpy") -> Any:
        """The op's output, or a tuple such as (values, indices) where it has several.

        tensors: "numpy", or "torch" or "cupy" for that library's tensors, on the inputs' device. In this process,
            a call on GPU tensors is then queued on the library's current stream, and does not wait for it.
        """
        if (library := library_named(tensors)) is None:
            outputs = self._transport.run(self._call(op, inputs, out_dtype, poison=False)).outputs
        else:
            outputs = self._run_for(library, op, inputs, out_dtype)
        return outputs[0] if len(outputs) == 1 else outputs

    def verify(
        self,
        op: Op | Function,
        *inputs: object,
        actual: object,
        allow: Iterable[str] | str = (),
        rtol: float | None = None,
        atol: float | None = None,
        ulps: float | None = None,
        out_dtype: object = None,
        reference: str = "auto",
    ) -> Report:
        """Judge `actual`, the caller's output of `op` on `inputs`.

        `op` may be any PyTorch function or module. That is judged in this process, on the device of its tensors.
        """
        criteria = _criteria(allow, rtol, atol, ulps, reference)
        if is_function(op):
            local = self if self._embedded else Client(LOCAL, timeout=self._timeout)
            return verify_function(op, inputs, actual, criteria, out_dtype, self._timeout, local.verify)
        call = self._call(cast(Op, op), inputs, out_dtype)
        outputs = _as_actual(actual, self._embedded)
        refuse_overlap(call, inputs, outputs, outputs_in(actual))
        return self._judge(call, outputs, criteria)

    def assert_correct(
        self, op: Op | Function, *inputs: object, actual: object, msg: Message = None, **options: Any
    ) -> Report:
        """Like verify, but anything short of a pass raises an AssertionError, with the report's text and `.report`.

        `msg` is a string to go above that text, or a function that rewrites it. A pass on weak inputs warns.
        """
        __tracebackhide__ = True  # pytest then points at the caller's line
        return assert_passed(self.verify(op, *inputs, actual=actual, **options), msg)

    def check(
        self,
        op: Op,
        *inputs: object,
        allow: Iterable[str] | str = (),
        rtol: float | None = None,
        atol: float | None = None,
        ulps: float | None = None,
        out_dtype: object = None,
        reference: str = "auto",
    ) -> Report:
        """Run the node's own kernel, and judge its output there."""
        return self._judge(self._call(op, inputs, out_dtype), None, _criteria(allow, rtol, atol, ulps, reference))

    def conv(
        self, x: object, w: object, bias: object = None, *extras: object, out_dtype: object = None, **parameters: Any
    ) -> Array:
        output: Array = self.run(Conv(**parameters), x, w, bias, *extras, out_dtype=out_dtype)
        return output

    def pool(self, x: object, kind: str, window: Any, *, out_dtype: object = None, **parameters: Any) -> Any:
        return self.run(Pool(kind, window, **parameters), x, out_dtype=out_dtype)

    def elementwise(self, expression: str, *inputs: object, out_dtype: object = None) -> Array:
        output: Array = self.run(Elementwise(expression), *inputs, out_dtype=out_dtype)
        return output

    def topk(self, x: object, k: int, *, out_dtype: object = None, **parameters: Any) -> tuple[Array, Array]:
        values, indices = self.run(TopK(k, **parameters), x, out_dtype=out_dtype)
        return values, indices

    def _judge(self, call: Call, actual: Actual | None, criteria: Criteria) -> Report:
        return criteria.recorded_in(self._transport.verify(call, actual, criteria))

    def _run_for(self, library: TensorLibrary, op: Op, given: tuple[object, ...], out_dtype: object) -> tuple[Any, ...]:
        key = key_of(library, op, given, out_dtype)
        if (repeat := self._repeats.get(key)) is not None:
            return repeat(given)
        call = self._call(op, given, out_dtype, poison=False)
        gpu = gpu_of_inputs(library, given)
        if self._embedded and gpu is not None and (launch := self._engine.launcher(call, gpu, library)):
            self._repeats.add(key, library, call, launch)
            return launch(call.tensors)
        return tuple(library.upload(output, gpu) for output in self._transport.run(call).outputs)

    @property
    def _engine(self) -> Interruptible:
        return cast(Interruptible, self._transport)

    def _execute(self, op: Op, *inputs: object, out_dtype: object = None) -> Execution:
        return self._transport.run(self._call(op, inputs, out_dtype))

    def _call(self, op: Op, inputs: tuple[object, ...], out_dtype: object, poison: bool = True) -> Call:
        check_op(op)
        tensors: Any = as_inputs(input_names(op, len(inputs)), inputs, op._unread_inputs, self._embedded)
        if not any(isinstance(value, Quantized) for value in inputs):
            tensors = op._adapt(inputs, tensors)
        call = Call(op, tensors, as_out_dtype(out_dtype), self._device, poison)
        _ = call.signature  # refuse a malformed call before anything is sent
        return call


def run(op: Op, *inputs: object, out_dtype: object = None, tensors: str = "numpy") -> Any:
    """Client.run, on $KERNELPROOF_SERVER or else in this process."""
    return _shared_client(_default_target()).run(op, *inputs, out_dtype=out_dtype, tensors=tensors)


def verify(
    op: Op | Function,
    *inputs: object,
    actual: object,
    allow: Iterable[str] | str = (),
    rtol: float | None = None,
    atol: float | None = None,
    ulps: float | None = None,
    out_dtype: object = None,
    reference: str = "auto",
) -> Report:
    """Client.verify, on $KERNELPROOF_SERVER or else in this process."""
    return _shared_client(_default_target()).verify(
        op,
        *inputs,
        actual=actual,
        allow=allow,
        rtol=rtol,
        atol=atol,
        ulps=ulps,
        out_dtype=out_dtype,
        reference=reference,
    )


def assert_correct(op: Op | Function, *inputs: object, actual: object, msg: Message = None, **options: Any) -> Report:
    """Client.assert_correct, on $KERNELPROOF_SERVER or else in this process."""
    __tracebackhide__ = True
    return assert_passed(verify(op, *inputs, actual=actual, **options), msg)


def _default_target() -> str:
    return os.environ.get("KERNELPROOF_SERVER") or LOCAL


@functools.cache
def _shared_client(target: str) -> Client:
    return Client(target)


def _connect(
    target: str,
    timeout: float | None,
    token: str | None,
    tls: TlsArgument,
    insecure: bool | None,
    host_name: str | None,
) -> Transport:
    if target == LOCAL:
        from kernelproof_server.engine import Engine

        return Engine() if timeout is None else TimedEngine(Engine(), timeout)
    from ._grpc import GrpcTransport

    timeout = SERVER_TIMEOUT if timeout is None else timeout
    return GrpcTransport(target, timeout, token, as_tls(tls), insecure, host_name)


def _as_timeout(timeout: object) -> float | None:
    if timeout is None:
        return None
    if not (seconds := real("timeout", timeout, finite=False)) > 0:
        raise refuse("timeout", "a number of seconds above 0 (math.inf for no limit)", timeout)
    return seconds


def _criteria(allow: Any, rtol: float | None, atol: float | None, ulps: float | None, reference: str) -> Criteria:
    return Criteria(() if allow is None else allow, rtol, atol, reference, ulps)


def _as_actual(actual: Any, in_place: bool) -> Actual:
    if isinstance(actual, NodeOutputs):
        return actual
    return tuple(None if output is None else as_data("actual", output, in_place) for output in outputs_in(actual))
