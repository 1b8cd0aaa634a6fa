"""The fixed tolerances that other tools apply, each against the exact result rounded to the output's type."""

import numpy as np

# (rtol, atol) by dtype.
TOLERANCES = {
    "torch.testing": {
        "float64": (1e-7, 1e-7),
        "float32": (1.3e-6, 1e-5),
        "float16": (1e-3, 1e-5),
        "bfloat16": (1.6e-2, 1e-5),
    },
    "Composable Kernel": {
        "float64": (1e-5, 3e-6),
        "float32": (1e-5, 3e-6),
        "float16": (1e-3, 1e-3),
        "bfloat16": (1e-1, 1e-3),
    },
    "KernelBench": {
        "float64": (1e-4, 1e-4),
        "float32": (1e-4, 1e-4),
        "float16": (1e-2, 1e-2),
        "bfloat16": (1e-2, 1e-2),
    },
}


def peers_pass(plain, outputs):
    """In the peers' favour, NaN meets NaN, an unsorted TopK is sorted first, and only values are compared."""
    values, dtype = outputs[0], plain.case.dtype
    expected = plain.exact.astype(dtype).astype(np.float64)
    if len(outputs) != 1 + (plain.indices is not None) or values.shape != expected.shape or values.dtype != dtype:
        return dict.fromkeys(TOLERANCES, False)
    values = values.astype(np.float64)
    if not getattr(plain.case.op, "sorted", True):
        values, expected = np.sort(values, plain.case.op.axis), np.sort(expected, plain.case.op.axis)
    return {
        name: np.allclose(values, expected, *table[dtype.name], equal_nan=True) for name, table in TOLERANCES.items()
    }
