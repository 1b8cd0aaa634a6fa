"""Recognises cheaper arithmetic, with a file for each `allow` kind."""

from .fast_math import FastMath
from .flushed_subnormals import FlushedSubnormals
from .half_accumulate import HalfAccumulate
from .long_sum import LongSum
from .narrow_output import NarrowOutput
from .narrow_steps import NarrowSteps
from .precision import Precision
from .saturation import Saturation
from .stochastic_rounding import StochasticRounding
from .tf32 import Tf32
from .truncation import Truncation

# They are tried in this order, the most exact tests first.
PRECISIONS: tuple[type[Precision], ...] = (
    LongSum,
    FlushedSubnormals,
    Saturation,
    Truncation,
    StochasticRounding,
    Tf32,
    NarrowSteps,
    NarrowOutput,
    HalfAccumulate,
    FastMath,
)
