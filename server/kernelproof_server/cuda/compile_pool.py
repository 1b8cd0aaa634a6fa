"""Lets threads compile side by side.

NVRTC holds a lock for part of each compilation, which keeps one process to about seven cores. So one job at a time runs
in this process, and any others in processes that last while there is work. A lone caller never starts one.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from typing import Any

from ..cores import usable_cores
from . import nvrtc_job

_IDLE_SECONDS = 3.0  # A worker holds over 100 MiB, and takes only a tenth of a second to start again.


class CompilePool:
    def __init__(self) -> None:
        self._cores, self._here = threading.Semaphore(usable_cores()), threading.Lock()
        self._idle: dict[subprocess.Popen[bytes], threading.Timer] = {}

    def compile(self, version: tuple[int, ...], *job: Any) -> bytes:
        """Takes NVRTC's version, and the arguments of nvrtc_job.compile_text."""
        with self._cores:
            if not self._here.acquire(blocking=False):
                return self._in_worker(version, job) or nvrtc_job.compile_text(*job)
            try:
                return nvrtc_job.compile_text(*job)
            finally:
                self._here.release()

    def _in_worker(self, version: tuple[int, ...], job: tuple[Any, ...]) -> bytes | None:
        """Returns None if the worker fails, for whatever reason."""
        worker = None
        try:
            worker = self._take_worker()
            assert worker.stdin is not None
            assert worker.stdout is not None
            pickle.dump((version, job), worker.stdin)
            worker.stdin.flush()
            cubin: bytes = pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            if worker:
                _stop(worker)
            return None
        timer = threading.Timer(_IDLE_SECONDS, self._retire, [worker])
        timer.daemon = True
        self._idle[worker] = timer
        timer.start()
        return cubin

    def _take_worker(self) -> subprocess.Popen[bytes]:
        with contextlib.suppress(KeyError):
            worker, timer = self._idle.popitem()
            timer.cancel()
            return worker
        return subprocess.Popen(
            [sys.executable, "-P", nvrtc_job.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )

    def _retire(self, worker: subprocess.Popen[bytes]) -> None:
        if self._idle.pop(worker, None):
            _stop(worker)


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), worker:  # Leaving the block closes its pipes, and waits for it.
        worker.kill()
