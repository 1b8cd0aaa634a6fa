"""Plans Pool."""

from ..program import Planner
from .plain import plain
from .sliding import sliding
from .whole import whole_image

KERNELS: dict[str, Planner] = {"global": whole_image, "sliding": sliding, "plain": plain}
