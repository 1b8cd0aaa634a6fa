"""The limits that Linux control groups, v1 or v2, put on this process. A parent's limit binds its children too."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def memory_limit(process: Path = _PROCESS) -> int | None:
    """In bytes."""
    limits = [
        limit
        for folder in _groups("memory", process)
        for limit in _numbers(folder, "memory.max") + _numbers(folder, "memory.limit_in_bytes")
    ]
    return min(limits, default=None)


def cpu_limit(process: Path = _PROCESS) -> int | None:
    """In cores, rounded up."""
    quotas = [
        _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _groups("cpu", process)
    ]
    return min((math.ceil(quota / period) for quota, period in filter(None, quotas) if quota > 0), default=None)


def _groups(controller: str, process: Path) -> Iterator[Path]:
    """The folders of the process's own group and of each ancestor that it can see."""
    mounts = [line.split() for line in _lines(process / "mountinfo")]
    for membership in _lines(process / "cgroup"):
        _, controllers, path = membership.split(":", 2)
        for _, _, _, root, mount_point, *_, filesystem, _, options in mounts:
            if controllers:
                matches = filesystem == "cgroup" and controller in {*controllers.split(",")} & {*options.split(",")}
            else:
                matches = filesystem == "cgroup2"
            if matches:
                # A container mounts its own group as the top, though it may know that group by the host's path.
                own = PurePosixPath(path)
                below = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
                yield from (Path(mount_point, level) for level in (below, *below.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Empty if a file is missing, or says "max"."""
    with contextlib.suppress(OSError, ValueError):
        return [int(word) for name in names for word in (folder / name).read_text().split()]
    return []


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:  # only Linux has these files
        return []
