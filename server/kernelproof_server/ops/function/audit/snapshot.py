"""Keeps a call's inputs as they were before it ran, since a faulty kernel may write to any of them."""

from collections.abc import Iterable, Iterator

import torch

from kernelproof._report import Finding

from ....compare.findings import wrong
from ..graph import leaves, mapped
from .calls import Call


class Snapshot:
    def __init__(self, call: Call) -> None:
        self._call, self._written = call, _storages(call.written)
        kept = (one for one in call.tensors if _is_watched(one) or _storage(one) in self._written)
        self._copies = {tensor: tensor.clone() for tensor in dict.fromkeys(kept)}

    def restored(self, results: Iterable[torch.Tensor]) -> tuple[Call, list[Finding]]:
        """The call as it was made, and a finding for each input that it should have left alone.

        An input that is intact stands for itself, since a copy may have other strides.
        """
        changed = dict(self._changed())
        stale = self._written | _storages([*results, *changed])

        def restore(tensor: torch.Tensor) -> torch.Tensor:
            return self._copies.get(tensor, tensor) if _storage(tensor) in stale else tensor

        findings = [
            wrong("changed_input", f"The kernel changed its input {name}, which the op only reads.", input=name)
            for name in dict.fromkeys(changed.values())
        ]
        return Call(self._call.op, mapped(self._call.arguments, torch.Tensor, restore)), findings

    def _changed(self) -> Iterator[tuple[torch.Tensor, str]]:
        for name, value in self._call.arguments.items():
            if name.startswith("running_"):  # Several norms update these, though their schemas do not say so.
                continue
            for tensor in leaves([value], torch.Tensor):
                if _is_watched(tensor) and _storage(tensor) not in self._written and self._differs(tensor):
                    yield tensor, name

    def _differs(self, now: torch.Tensor) -> bool:
        before = self._copies[now]
        return not (torch.equal(now, before) or ((now == before) | (now.isnan() & before.isnan())).all())


def _is_watched(tensor: torch.Tensor) -> bool:
    """A tensor of bytes may be a library's scratch memory, or hold packed values that PyTorch cannot compare."""
    return bool(tensor.element_size() > 1)


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _storages(tensors: Iterable[torch.Tensor]) -> set[int]:
    return set(map(_storage, tensors))
