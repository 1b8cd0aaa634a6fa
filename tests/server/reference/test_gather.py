"""The cells under chosen windows, against those of a padded copy of x."""

import numpy as np
import pytest

from kernelproof._ops.window import Axis
from kernelproof_server.ops.windows.gather import gather

AXES = (Axis(7, 3, 2, 1, 2, 1), Axis(6, 2, 1, 2, 1, 2))
LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("depth", [3, 200, 700])
@pytest.mark.parametrize("border", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_windows_are_those_of_a_padded_copy(border, depth, layout):
    x = np.random.default_rng(0).standard_normal((2, depth, 7, 6)).astype(np.float32)
    x[0, :, 0, 0] = np.nan  # must not leak into the padding
    padded = np.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in AXES)], border)
    batch, row, column = np.indices((2, *(axis.outputs for axis in AXES))).reshape(3, -1)
    channels = np.tile(np.arange(depth), (len(batch), 1))
    found, _ = gather(LAYOUTS[layout](x), AXES, batch, channels, (row, column), (slice(0, 3), slice(0, 2)), border)
    due = [padded[n, :, 2 * r : 2 * r + 3, c : c + 3 : 2] for n, r, c in zip(batch, row, column, strict=True)]
    np.testing.assert_array_equal(found, due)
