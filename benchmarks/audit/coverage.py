"""Counts the FLOPs that an audit judges, from outside it, by PyTorch's own formulas."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten
# PyTorch counts only the GPU's fused attention, whose first arguments are the same.
_LIKE = {
    aten._scaled_dot_product_flash_attention_for_cpu: aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: aten._scaled_dot_product_flash_attention_backward,
}


class FlopCoverage(TorchDispatchMode):
    """Enter it inside the audit, so that it sees each call first."""

    def __init__(self, audit: Any) -> None:
        super().__init__()
        self._audit, self.judged, self.total = audit, 0, 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before, kwargs = self._audit.judged, kwargs or {}
        result = op(*args, **kwargs)
        if formula := flop_registry.get(_LIKE.get(op.overloadpacket, op.overloadpacket)):
            flops = formula(*args, **kwargs, out_val=result)
            self.total += flops
            self.judged += flops * (self._audit.judged - before)
        return result
