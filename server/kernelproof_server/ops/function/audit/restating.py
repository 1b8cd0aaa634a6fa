"""Restates a call so that its results are those of a named op, or far fewer."""

import math
from typing import Any

import torch

from ..named import FUSED_ATTENTIONS
from .calls import Call
from .definitions import masked


def restated(call: Call, results: list[Any]) -> tuple[Call, list[Any], str]:
    """Also gives the words that say so in a report."""
    if call.name in FUSED_ATTENTIONS:
        return call, _output_and_lse(call, results), ""
    if call.name == "embedding_dense_backward":
        return *_on_rows_in_use(call, results[0]), ", without the unused rows of zeros"
    return call, results, ""


def _output_and_lse(call: Call, results: list[Any]) -> list[torch.Tensor]:
    """Kernels pad the LSE, and give 0 for a query with no key, where the named op has an infinity."""
    output, lse = results[:2]
    if not call.arguments.get("compute_log_sumexp", True):
        return [output]
    zeros = output.new_zeros(output.shape[2], call.arguments["key"].shape[2])
    has_no_key = (masked(call.name, call.arguments, zeros) == -math.inf).all(-1)
    lse = lse.flatten(2)[..., : output.shape[2]]
    # After an infinite score a kernel may keep that infinity, where the named op has NaN.
    return [output, lse.masked_fill(lse == math.inf, math.nan).masked_fill(has_no_key, -math.inf)]


def _on_rows_in_use(call: Call, gradient: torch.Tensor) -> tuple[Call, list[torch.Tensor]]:
    """A batch uses few words of a vocabulary. A row that it does not use is right if it is all zeros."""
    indices, padding = call.arguments["indices"].long(), call.arguments["padding_idx"]
    kept = gradient.any(1)
    kept[indices] = True
    places = kept.cumsum(0) - 1
    padding = int(places[padding]) if padding >= 0 and kept[padding] else -1
    changes = {"indices": places[indices], "num_weights": int(kept.sum()), "padding_idx": padding}
    return Call(call.op, call.arguments | changes), [gradient[kept]]
