"""An Attention kernel's own mistakes, each as a finding and the fields of the reference that it changes."""

import math
from collections.abc import Iterator
from typing import Any

from kernelproof._ops.attention import ALIGNMENTS, Attention
from kernelproof._report import Finding

from ...compare import causes
from ...compare.findings import counted, wrong
from ..rows.blocks import block_sizes, padded_lengths, whole_blocks
from .reference import LARGEST_BLOCK, AttentionReference, Stale

Mistake = tuple[Finding, dict[str, Any]]

_STALE_PARTS = {
    (True, False): "its running sum",
    (False, True): "its running output",
    (True, True): "its running sum or output",
}


def key_range(causal: bool | str, window: int | None, queries: int, keys: int) -> dict[str, Any]:
    """Returns the reference's `first_key` and `last_key`."""
    own = keys - queries if causal == "bottom_right" else 0
    first = None if window is None or window >= queries + keys else own - window + 1
    return {"first_key": first, "last_key": own if causal else None}


def attention_mistakes(op: Attention, reference: AttentionReference) -> Iterator[Mistake]:
    head_dim, keys = reference.k.shape[3], reference.k.shape[2]
    yield from _masks(op, reference)
    base_2 = wrong("scale", "The LSE is in base 2, but the natural one is due.", factor=math.log2(math.e))
    yield base_2, {"lse_factor": math.log2(math.e)}
    for scale in (1.0, 1 / head_dim, 1 / math.sqrt(head_dim)):
        yield causes.parameter("scale", scale, op.scale), {"scale": scale}
    if op.softcap is not None:
        yield causes.parameter("softcap", None, op.softcap), {"softcap": None}
    message = "The output matches query head h reading key head h % heads, but h // group is due."
    yield wrong("layout", message), {"interleaved_heads": True}
    for kept in whole_blocks(keys):
        yield causes.dropped_terms(f"the last {keys - kept} of {keys} keys", start=kept, stop=keys), {"summed": kept}
    for padded in padded_lengths(keys):
        message = f"The output matches {counted(padded - keys, 'key')} of padding with a score of 0; mask them."
        yield wrong("padding", message, count=padded - keys), {"padding": padded - keys}
    for block in (block for block in (1, *block_sizes(keys)) if block <= LARGEST_BLOCK):
        for parts, what in _STALE_PARTS.items():
            message = (
                f"The output matches an online softmax, in blocks of {counted(block, 'key')}, that does not rescale "
                f"{what} when the maximum grows."
            )
            yield wrong("other_function", message, block=block), {"stale": Stale(block, *parts)}


def _masks(op: Attention, reference: AttentionReference) -> Iterator[Mistake]:
    def mask(which: str, **details: Any) -> Finding:
        return wrong("mask", f"The output matches {which}.", **details)

    lengths, first, last = (reference.q.shape[2], reference.k.shape[2]), reference.first_key, reference.last_key
    for causal in (causal for causal in (*ALIGNMENTS, False) if causal != op.causal):
        finding = mask(f"causal={causal!r}, not {op.causal!r}", parameter="causal", value=causal)
        yield finding, key_range(causal, op.window, *lengths)
    if op.window is not None:
        for window in (op.window + 1, op.window - 1, None):
            finding = mask(f"window={window}, not {op.window}", parameter="window", value=window)
            yield finding, key_range(op.causal, window, *lengths)
    if last is not None:
        yield mask("a causal mask that leaves out the diagonal, which is each query's own key"), {"last_key": last - 1}
        yield mask("a causal mask that lets each query see one later key"), {"last_key": last + 1}
    if first is not None and last is not None:
        yield mask("a window that ends before the query's own key"), {"first_key": first - 1, "last_key": last - 1}
    if reference.mask is not None:
        yield mask("attention that ignores the input `mask`"), {"mask": None}
        yield mask("the input `mask` inverted, but True keeps a key"), {"inverted_mask": True}
