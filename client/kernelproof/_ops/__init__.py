"""The table of ops. The wire, the command line, JSON and sweeps take every op that is in it."""

from .._arguments import refuse
from .attention import Attention
from .conv import Conv
from .conv_transpose import ConvTranspose
from .elementwise import Elementwise
from .grad import Grad
from .matmul import Matmul
from .norms import LayerNorm, RMSNorm
from .op import Op
from .pool import Pool
from .reduce import Reduce
from .softmax import Softmax
from .topk import TopK

__all__ = [
    "OPS",
    "Attention",
    "Conv",
    "ConvTranspose",
    "Elementwise",
    "Grad",
    "LayerNorm",
    "Matmul",
    "Op",
    "Pool",
    "RMSNorm",
    "Reduce",
    "Softmax",
    "TopK",
    "name_of",
]

# The keys are the ops' names on the command line and in JSON.
OPS: dict[str, type[Op]] = {
    "conv": Conv,
    "matmul": Matmul,
    "pool": Pool,
    "elementwise": Elementwise,
    "topk": TopK,
    "reduce": Reduce,
    "softmax": Softmax,
    "layer-norm": LayerNorm,
    "rms-norm": RMSNorm,
    "attention": Attention,
    "conv-transpose": ConvTranspose,
    "grad": Grad,
}


def name_of(op_type: type[Op]) -> str:
    for name, known in OPS.items():
        if known is op_type:
            return name
    raise refuse("op", "one of " + ", ".join(known.__name__ for known in OPS.values()), op_type.__name__)
