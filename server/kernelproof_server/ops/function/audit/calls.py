"""One call that PyTorch dispatched."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ..graph import Arguments, leaves, mapped, name_of, named

# These move or make data and compute nothing. Views and other allocations are known by their schemas.
_COPIES = frozenset(
    {
        *("clone", "copy", "_to_copy", "_copy_from", "_copy_from_and_resize", "_foreach_copy", "lift_fresh_copy"),
        *("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_pin_memory", "_lazy_clone", "resize", "set"),
        *("fill", "zero", "_foreach_zero", "empty_like", "zeros_like", "ones_like", "full_like", "record_stream"),
        *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
    }
)
# The schemas of these do not say that they update their running statistics.
_HIDDEN_WRITES = frozenset({"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm_update_stats"})


@dataclass(eq=False)
class Call:
    op: Any
    arguments: Arguments

    @classmethod
    def of(cls, op: Any, args: Any, kwargs: Arguments) -> "Call":
        return cls(op, named(op, args, kwargs))

    @cached_property
    def name(self) -> str:
        return name_of(self.op)

    @cached_property
    def tensors(self) -> list[torch.Tensor]:
        return list(leaves(self.arguments.values(), torch.Tensor))

    @cached_property
    def written_names(self) -> tuple[str, ...]:
        if self.name in _HIDDEN_WRITES:
            return "running_mean", "running_var"
        formals = self.op._schema.arguments
        return tuple(formal.name for formal in formals if formal.alias_info and formal.alias_info.is_write)

    @property
    def written(self) -> list[torch.Tensor]:
        return list(leaves((self.arguments[name] for name in self.written_names), torch.Tensor))

    @property
    def is_pytorchs(self) -> bool:
        return self.op.namespace in ("aten", "prims")

    @property
    def computes(self) -> bool:
        """Views, copies and allocations do not, nor does a question about a tensor."""
        returns_tensors = any("Tensor" in str(result.type) for result in self.op._schema.returns)
        # An extension's op that returns nothing writes to an argument, even if its schema does not say so.
        writes = self.written_names or not (self.is_pytorchs or self.op._schema.returns)
        if not (returns_tensors or writes):
            return False
        if not self.is_pytorchs:
            return bool(self.op.namespace != "profiler")
        if self.op.is_view or torch.Tag.inplace_view in self.op.tags:
            return False
        if self.name == "_to_copy":
            return self.arguments["dtype"] not in (None, self.tensors[0].dtype)
        reads = [formal.name for formal in self.op._schema.arguments if not formal.is_out]
        return self.name.rstrip("_") not in _COPIES and any(
            True for _ in leaves(map(self.arguments.get, reads), torch.Tensor)
        )

    def signature(self) -> Hashable:
        """All that a library could choose a kernel by."""
        described = mapped(self.arguments, torch.Tensor, lambda one: (one.shape, one.stride(), one.dtype, one.device))
        return self.op, repr(described)
