"""Plants a fault in one call of a model, beneath an audit, as a bad kernel would."""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def _scaled(values: torch.Tensor) -> None:
    values.mul_(1.05)


def _zeroed_tail(values: torch.Tensor) -> None:
    values[..., -max(values.shape[-1] // 8, 1) :] = 0


def _shifted(values: torch.Tensor) -> None:
    values.copy_(values.roll(1, -1))


def _one_sign(values: torch.Tensor) -> None:
    values[torch.unravel_index(values.nan_to_num(0, 0, 0).abs().argmax(), values.shape)] *= -1


def _one_nan(values: torch.Tensor) -> None:
    values[tuple(length // 2 for length in values.shape)] = torch.nan


FAULTS: dict[str, Callable[[torch.Tensor], None]] = {
    "5% too large": _scaled,
    "a tail of zeros": _zeroed_tail,
    "shifted by one": _shifted,
    "one sign flipped": _one_sign,
    "one NaN": _one_nan,
}


class Planter(TorchDispatchMode):
    """Enter it outside the audit. It spoils the first call that it can change, from the `target`th on."""

    def __init__(self, target: int | None = None, fault: Callable[[torch.Tensor], None] | None = None) -> None:
        super().__init__()
        self._target, self._fault = target, fault
        self.calls, self.planted_in = 0, ""
        self.on_planting: Callable[[], None] = lambda: None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        values = next((one for one in tree_leaves(result) if isinstance(one, torch.Tensor)), None)
        name = op.overloadpacket.__name__
        is_plain = op.is_view or any(word in name for word in _NO_ARITHMETIC)
        if is_plain or values is None or not (values.is_floating_point() and values.ndim and values.numel()):
            return result
        self.calls += 1
        if self._fault and self._target is not None and self.calls > self._target and not self.planted_in:
            spoilt = values.clone()
            self._fault(spoilt)
            if not torch.equal(spoilt, values):
                values.copy_(spoilt)
                self.planted_in = str(op.overloadpacket)
                self.on_planting()
        return result


_NO_ARITHMETIC = ("view", "clone", "copy", "empty", "zero", "ones", "fill", "full", "bernoulli", "squeeze", "arange")


def draw(calls: int, seed: int) -> tuple[int, str]:
    chooser = random.Random(seed)
    return chooser.randrange(calls), chooser.choice(list(FAULTS))
