"""Device time of a function that only launches work on the current stream."""

import statistics
from collections.abc import Callable

import cupy
import numpy as np

# Far more than any L2 cache. Writing it also takes long enough for the host to queue all of the timed work,
# so that launch overhead stays out of the figures, ours and the peer's alike.
_FLUSH_BYTES = 1 << 30
_WARM_UPS = 2


def device_seconds(work: Callable[[], object], repeats: int = 25) -> float:
    """The median over `repeats` runs, each from a flushed L2 cache."""
    flush = cupy.empty(_FLUSH_BYTES, np.uint8)
    for _ in range(_WARM_UPS):
        work()
    spans = [(cupy.cuda.Event(), cupy.cuda.Event()) for _ in range(repeats)]
    for start, end in spans:
        flush.data.memset_async(0, _FLUSH_BYTES)
        start.record()
        work()
        end.record()
    spans[-1][1].synchronize()
    return float(statistics.median(cupy.cuda.get_elapsed_time(*span) for span in spans)) / 1000


def copy_bandwidth(nbytes: int = 1 << 28) -> float:
    """Bytes a second, read and written together, of a device-to-device copy."""
    source, copy = cupy.ones(nbytes, np.uint8), cupy.empty(nbytes, np.uint8)
    return 2 * nbytes / device_seconds(lambda: copy.data.copy_from_device_async(source.data, nbytes))
