"""A sweep's cases as a list, for a test that wants one item for each."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arguments import integer
from .._dtypes import Array
from .._errors import InvalidArgument
from .._function import Function, is_function
from .._ops import Op
from .._quantized import map_parts
from .case import Case
from .cases import generate
from .convention import Convention
from .function import as_given
from .function_space import function_space, function_tensors, usual_device
from .libraries import library_for
from .space import SWEEP_ONLY_KEYWORDS, make_space, with_schemes_for


@dataclass(frozen=True, repr=False)
class ListedCase:
    """An op and its inputs. The data is made when it is asked for, so that collecting tests stays quick."""

    _case: Case
    _convention: Convention

    @property
    def op(self) -> Op | Function:
        return as_given(self._case.signature.op)

    @property
    def inputs(self) -> tuple[Any, ...]:
        """New tensors each time, with the same values. A kernel that overwrites one leaves the next copy whole."""
        library = library_for(self._convention)

        def fresh(_: str, values: Array | None) -> Any:
            return None if values is None else library.upload(np.array(values))

        return tuple(map_parts(fresh, "", operand) for operand in self._case.inputs())

    def __repr__(self) -> str:
        return f"{self._case.signature}, {self._case.pattern}"


def cases(
    op: Op | type[Op] | Function,
    *,
    cases: int = 50,
    seed: int = 0,
    tensors: str | None = None,
    device: object = None,
    **narrowing: Any,
) -> list[ListedCase]:
    """Generated problems for `pytest.mark.parametrize`, each with `op` and `inputs`. Narrow them as for a sweep."""
    count, seed = integer("cases", cases, 1), integer("seed", seed, 0, 2**64 - 1)
    if others := sorted(narrowing.keys() & SWEEP_ONLY_KEYWORDS):
        raise InvalidArgument(f"{others[0]}: it does not narrow the cases; give it to kp.sweep, or to assert_correct")
    if is_function(op):
        convention = Convention(function_tensors(tensors), device or usual_device(op, narrowing))
        space = function_space(lambda *inputs: None, op, convention, **narrowing)
    else:
        convention = Convention(tensors or "numpy", device)
        space = with_schemes_for(make_space(op, **narrowing), convention)
    listed = [ListedCase(case, convention) for case in itertools.islice(generate(space, seed), count)]
    if not listed:  # pytest would skip the test, and CI would show no failure.
        raise InvalidArgument("where: it lets no case through")
    return listed
