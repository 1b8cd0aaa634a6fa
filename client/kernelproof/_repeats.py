"""Reading and checking a call takes longer than launching it, so a call like an earlier one skips both."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ._call import Call
from ._libraries import Launcher, TensorLibrary
from ._ops import Op
from ._quantized import Quantized, flattened, parameters

_MOST_KEPT = 1024

Repeat = Callable[[Sequence[object]], tuple[Any, ...]]  # It takes the inputs as the caller gave them.


class Repeats:
    """Launchers, by the keys of their calls."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Repeat] = {}

    def get(self, key: Hashable) -> Repeat | None:
        try:
            return self._by_key.get(key)
        except TypeError:  # Reading the call will say what is wrong with an argument that has no hash.
            return None

    def add(self, key: Hashable, library: TensorLibrary, call: Call, launch: Launcher) -> None:
        if key is None:
            return
        slots, are_read = len(call.signature.inputs), [tensor is not None for tensor in call.tensors]
        is_quantized = any(isinstance(operand, Quantized) for operand in call.inputs)
        padding = (None,) * (slots - len(call.inputs))

        def repeat(given: Sequence[object]) -> tuple[Any, ...]:
            tensors = zip(flattened(given, slots) if is_quantized else (*given, *padding), are_read, strict=True)
            return launch([library.address_of(tensor) if is_read else 0 for tensor, is_read in tensors])

        if len(self._by_key) >= _MOST_KEPT:
            self._by_key.clear()
        self._by_key[key] = repeat


def key_of(library: TensorLibrary, op: Op, given: Sequence[object], out_dtype: object) -> Hashable:
    """Calls with equal keys differ only in their tensors' addresses. It is None unless all can be read in place."""
    layouts = [_layout_of(library, value) for value in given]
    return None if None in layouts else (library, op, out_dtype, *layouts)


def _layout_of(library: TensorLibrary, value: object) -> Hashable:
    if not isinstance(value, Quantized):
        return () if value is None else library.layout_of(value)
    parts = {"data": value.data} | parameters(value)
    layouts = [_layout_of(library, part) for part in parts.values()]
    return None if None in layouts else (value.block, *parts, *layouts)
