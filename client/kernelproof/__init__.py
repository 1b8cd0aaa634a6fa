"""Verify kernels, PyTorch functions and whole models against a float64 reference, and run ops on a GPU."""

from ._audit import audit
from ._client import Client, assert_correct, run, verify
from ._errors import (
    DeadlineExceeded,
    DeviceError,
    Error,
    InvalidArgument,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)
from ._fill import Fill
from ._ops import (
    Attention,
    Conv,
    ConvTranspose,
    Elementwise,
    Grad,
    LayerNorm,
    Matmul,
    Pool,
    Reduce,
    RMSNorm,
    Softmax,
    TopK,
)
from ._quantized import Quantized
from ._report import Report
from ._sweep import SweepResult, sweep
from ._sweep.listing import cases
from ._tls import Tls
from ._version import __version__

__all__ = [
    "Attention",
    "Client",
    "Conv",
    "ConvTranspose",
    "DeadlineExceeded",
    "DeviceError",
    "Elementwise",
    "Error",
    "Fill",
    "Grad",
    "InvalidArgument",
    "LayerNorm",
    "Matmul",
    "Pool",
    "Quantized",
    "RMSNorm",
    "Reduce",
    "Report",
    "ResourceExhausted",
    "Softmax",
    "SweepResult",
    "Tls",
    "TopK",
    "Unauthenticated",
    "Unavailable",
    "__version__",
    "assert_correct",
    "audit",
    "cases",
    "run",
    "sweep",
    "verify",
]
