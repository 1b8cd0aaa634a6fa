"""One call to NVRTC. As a script, it answers pickled jobs until its input ends.

It imports nothing else of kernelproof, nor NumPy, so that such a process starts quickly.
"""

import pickle
import sys
from typing import Any

from cuda.bindings import nvrtc


class NvrtcError(Exception):
    pass


def compile_text(file: str, text: str, headers: list[tuple[str, str]], options: list[str]) -> bytes:
    names, texts = [name.encode() for name, _ in headers], [header.encode() for _, header in headers]
    program = checked(nvrtc.nvrtcCreateProgram(text.encode(), file.encode(), len(headers), texts, names))
    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise NvrtcError(log[:-1].decode(errors="replace")[:3000])
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def checked(result: tuple[Any, ...]) -> Any:
    if result[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise NvrtcError(f"NVRTC failed: {result[0].name}")
    return result[-1]


def _answer_jobs() -> None:
    """Any error ends the process, and its parent then meets that error itself."""
    while True:
        version, job = pickle.load(sys.stdin.buffer)
        if tuple(nvrtc.nvrtcVersion()[1:]) != version:  # The parent may have the NVRTC that PyTorch loaded.
            return
        pickle.dump(compile_text(*job), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _answer_jobs()
