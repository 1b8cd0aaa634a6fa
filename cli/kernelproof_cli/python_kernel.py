"""Loads the Python function that `sweep` is given by name."""

import operator
import sys
from collections.abc import Callable
from pathlib import Path

from kernelproof import InvalidArgument
from kernelproof._arguments import refuse


def load_function(name: str) -> Callable[..., object]:
    """`module:function` from the current folder or the Python path, or `file.py:function`."""
    module, _, function = name.rpartition(":")
    if not module or not function:
        raise refuse("KERNEL", "module:function or file.py:function", name)
    folder = Path()
    if module.endswith(".py"):
        Path(module).stat()
        folder, module = Path(module).parent, Path(module).stem
    sys.path.insert(0, str(folder.resolve()))
    try:
        __import__(module)
        kernel = operator.attrgetter(function)(sys.modules[module])
    except (Exception, SystemExit) as error:
        raise InvalidArgument(f"KERNEL: cannot load {name}: {type(error).__name__}: {error}") from None
    if not callable(kernel):
        raise refuse("KERNEL", "a function of (op, *inputs)", kernel)
    return kernel  # type: ignore[no-any-return]


def imported_files() -> list[Path]:
    """These include the kernel's own file, and those that it imports."""
    names = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    return [Path(name) for name in names if isinstance(name, str)]
