"""The calling convention: what a Python kernel is handed, and what it may write to."""

from dataclasses import dataclass
from typing import Any

from .._arguments import choice, flag, normalise, refuse
from .._call import as_device


@dataclass(frozen=True)
class Convention:
    tensors: str = "numpy"
    device: Any = None
    strided: bool | str = False
    out: bool = False
    inplace: bool = False
    resolved: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.strided, str) and self.strided != "rows":
            raise refuse("strided", "True, False or 'rows'", self.strided)
        normalise(
            self,
            tensors=choice("tensors", self.tensors, ("numpy", "torch", "cupy")),
            device=None if self.device is None else as_device(self.device),
            strided=self.strided if isinstance(self.strided, str) else flag("strided", self.strided),
            out=flag("out", self.out),
            inplace=flag("inplace", self.inplace),
            resolved=flag("resolved", self.resolved),
        )

    @property
    def keywords(self) -> tuple[str, ...]:
        """The names of the keyword arguments that the kernel is called with."""
        return ("out",) if self.out else ()
