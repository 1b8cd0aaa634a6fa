"""The four operations. Each validates itself and knows its output shape, for client and server alike."""

from .conv import Conv
from .elementwise import Elementwise
from .pool import Pool
from .topk import TopK

Op = Conv | Pool | Elementwise | TopK

__all__ = ["Conv", "Elementwise", "Op", "Pool", "TopK"]
