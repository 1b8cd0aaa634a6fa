"""Compiles kernels with NVRTC, through a disk cache that processes can share.

CuPy's own compile path is not used: it flushes float32 subnormals, and needs a GPU.
"""

import atexit
import functools
import hashlib
import os
import re
import shutil
import tempfile
import threading
from pathlib import Path

from cuda.bindings import nvrtc

from kernelproof._errors import DeviceError

from .compile_pool import CompilePool
from .nvrtc_job import NvrtcError, checked
from .program import Source, kernel_folder

_INCLUDE = re.compile(r'#include "(.+)"')
# These leave out NVRTC's declarations of the runtime and its own cache. Each has the first version that knows it.
_QUICKER_OPTIONS = {"-minimal": (12, 4), "--no-cache": (12, 9)}
_DIGEST_BYTES = hashlib.sha256().digest_size
_POOL = CompilePool()
_compiling: dict[str, threading.Lock] = {}


def cubin_path(source: Source, arch: str) -> Path:
    """A file that holds the machine code. Cubins, unlike PTX, load on a driver that is older than NVRTC."""
    key = repr(
        (source, _options(source, arch), _file_text(source.package, source.file), _headers(source), _compiler_version())
    )
    name = f"{Path(source.file).stem}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.cubin"
    with _compiling.setdefault(name, threading.Lock()):  # Threads that need the same kernel compile it once.
        for folder in (cache_folder(), *_fallback_folders):
            if _is_whole(folder / name):
                return folder / name
        cubin = compile_cubin(source, arch)
        try:
            return _store(cache_folder() / name, cubin)
        except OSError:  # a read-only or full cache costs time, not the call
            return _store(_fallback_folder() / name, cubin)


def cache_folder() -> Path:
    if chosen := os.environ.get("KERNELPROOF_CACHE_DIR"):
        return Path(chosen)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernelproof"
    except RuntimeError:  # a user with no home
        return _fallback_folder()


def compile_cubin(source: Source, arch: str) -> bytes:
    text = _file_text(source.package, source.file)
    try:
        _check_supported(arch)
        return _POOL.compile(_compiler_version(), source.file, text, _headers(source), _options(source, arch))
    except NvrtcError as error:
        raise DeviceError(f"{source.file} does not compile for {arch}:\n{error}") from None


def _check_supported(arch: str) -> None:
    version = ".".join(map(str, _compiler_version()))
    supported, wanted = checked(nvrtc.nvrtcGetSupportedArchs()), int(arch.removeprefix("sm_").removesuffix("a"))
    if not min(supported) <= wanted <= max(supported):
        cure = "kernelproof[cuda12]" if wanted < min(supported) else "the newest kernelproof[cuda13]"
        raise DeviceError(
            f"NVRTC {version} compiles for sm_{min(supported)} to sm_{max(supported)}, and this GPU is {arch}; "
            f"install {cure} in a fresh environment"
        )


def _options(source: Source, arch: str) -> list[str]:
    quicker = [option for option, since in _QUICKER_OPTIONS.items() if _compiler_version() >= since]
    return [f"-arch={arch}", "-std=c++17", *quicker, *(f"-D{name}={value}" for name, value in source.defines)]


@functools.cache
def _file_text(package: str, name: str) -> str:
    return (kernel_folder(package) / name).read_text(encoding="utf-8")


def _headers(source: Source) -> list[tuple[str, str]]:
    """The name and text of every header that the source includes, directly or not."""
    found, unread = (
        dict(source.headers),
        [_file_text(source.package, source.file), *(text for _, text in source.headers)],
    )
    while unread:
        for name in _INCLUDE.findall(unread.pop()):
            if name not in found and (kernel_folder(source.package) / name).exists():
                found[name] = _file_text(source.package, name)
                unread.append(found[name])
    return sorted(found.items())


@functools.cache
def _compiler_version() -> tuple[int, ...]:
    try:
        return tuple(nvrtc.nvrtcVersion()[1:])
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"cannot load NVRTC; install kernelproof[cuda13] or [cuda12]: {error}") from None


def _store(path: Path, cubin: bytes) -> Path:
    """A checksum follows the code, where the loader ignores it. The rename keeps readers from seeing half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        draft.write_bytes(cubin + hashlib.sha256(cubin).digest())
        draft.replace(path)
    return path


def _is_whole(path: Path) -> bool:
    try:
        stored = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(stored[:-_DIGEST_BYTES]).digest() == stored[-_DIGEST_BYTES:]


_fallback_folders: list[Path] = []


def _fallback_folder() -> Path:
    if not _fallback_folders:
        _fallback_folders.append(Path(tempfile.mkdtemp(prefix="kernelproof-")))
        atexit.register(shutil.rmtree, _fallback_folders[-1], ignore_errors=True)
    return _fallback_folders[0]
