"""Finds a kernel's bugs: generates problems, judges each answer, and shrinks what fails."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from .._arguments import integer, refuse
from .._client import Client
from .._criteria import Criteria
from .._function import Function, is_function
from .._ops import Op
from .conduct import conduct
from .convention import Convention
from .function_space import function_space, function_tensors, usual_device
from .in_process import InProcess
from .result import Failure, SweepResult
from .space import fitted_to, make_space
from .trial import Bench

__all__ = ["Failure", "SweepResult", "sweep"]


def sweep(
    kernel: Callable[..., object],
    op: Op | type[Op] | Function,
    *,
    cases: int | None = None,
    seed: int = 0,
    tensors: str | None = None,
    device: object = None,
    strided: bool | str = False,
    out: bool = False,
    inplace: bool = False,
    resolved: bool = True,
    large: bool = False,
    deterministic: bool = True,
    allow: Iterable[str] | str = (),
    rtol: float | None = None,
    atol: float | None = None,
    ulps: float | None = None,
    out_dtype: object = None,
    reference: str = Criteria.reference,
    client: Client | None = None,
    **narrowing: Any,
) -> SweepResult:
    """Call `kernel(op, *inputs)` on generated problems, and verify each answer with verify's options.

    Narrow the problems to what the kernel supports with any op parameter (a value pins it; a set offers choices),
    `dtypes`, `ndim`, `bias`, `shapes`, `specials` and `where(op, *shapes)`. The kernel may also raise
    NotImplementedError to skip a case, and another is then drawn. A pass needs 20 cases to have run, or all of `cases`
    if that is fewer.

    `op` may be a PyTorch function, with `inputs=["m k", "k n"]` or example tensors. The call is then `kernel(*inputs)`.

    cases: 200 by default, or more if each of the op's functions would not otherwise meet each dtype.
    quantized: a scheme such as "x=int8:tensor,w=uint4:1x128:float16:zero_point", several, or True for the usual ones.
    strided: True passes views of every kind, and "rows" only those whose last axis is dense.
    out: passes `out=`, a dirty buffer that the kernel must fill, or a tuple of them for several outputs.
    inplace: lets the kernel write over its first input.
    resolved: False passes the op as a user would write it, with padding="same" for example.
    large: adds three cases of more than 2^31 elements.
    deterministic: False accepts a kernel whose last bits vary, as with atomics.
    """
    if not callable(kernel):
        raise refuse("kernel", "a function of (op, *inputs)", kernel)
    if client is not None and not isinstance(client, Client):
        raise refuse("client", "a kp.Client", client)
    cases, seed = None if cases is None else integer("cases", cases, 1), integer("seed", seed, 0, 2**64 - 1)
    criteria = Criteria(() if allow is None else allow, rtol, atol, reference, ulps)  # type: ignore[arg-type]
    if is_function(op):
        convention = Convention(function_tensors(tensors), device or usual_device(op, narrowing), strided, out, inplace)
        space = function_space(kernel, op, convention, out_dtype=out_dtype, large=large, **narrowing)
    else:
        convention = Convention(tensors or "numpy", device, strided, out, inplace, resolved)
        space = fitted_to(make_space(op, out_dtype=out_dtype, large=large, **narrowing), kernel, convention)
    with (
        Client() if client is None else contextlib.nullcontext(client) as judge,
        contextlib.closing(InProcess(kernel, convention, criteria)) as runner,
    ):
        return conduct(Bench(runner, judge, criteria, space.out_dtype, deterministic), space, cases, seed)
