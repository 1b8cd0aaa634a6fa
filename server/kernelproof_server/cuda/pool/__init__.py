"""Plans Pool."""

from ..program import Planner
from .large import large
from .plain import plain
from .sliding import sliding
from .whole import whole_image

KERNELS: dict[str, Planner] = {"global": whole_image, "sliding": sliding, "large": large, "plain": plain}
