"""The log: one JSON object a line, on standard error."""

import contextlib
import json
import logging
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime

log = logging.getLogger("kernelproof")

_BACKLOG = 10_000
_WRITE_EVERY = 0.05


@contextlib.contextmanager
def json_logging(level: str) -> Iterator[None]:
    handler = _BackgroundHandler()
    log.setLevel(level.upper())
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        handler.close()


class _BackgroundHandler(logging.Handler):
    """Writes from a thread of its own, so that a reader who falls behind costs lines, which are counted, not calls."""

    def __init__(self) -> None:
        super().__init__()
        self._backlog: deque[logging.LogRecord] = deque()
        self._dropped = 0
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._backlog) >= _BACKLOG:
            self._dropped += 1
            return
        if record.exc_info:
            # Where it failed, but not the message, which may quote data. The frames would keep tensors alive.
            kind, _, frames = record.exc_info
            places = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(frames)]
            record.facts, record.exc_info = {"error": getattr(kind, "__name__", None), "where": places}, None
        record.lines_dropped, self._dropped = self._dropped, 0
        self._backlog.append(record)

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "event": record.getMessage()}
        if dropped := vars(record)["lines_dropped"]:
            line["lines_dropped"] = dropped
        return json.dumps(line | vars(record).get("facts", {}))

    def close(self) -> None:
        self._closing.set()
        self._writer.join(1)
        super().close()

    def _write(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_WRITE_EVERY)
            text = "".join(self.format(self._backlog.popleft()) + "\n" for _ in range(len(self._backlog))).encode()
            with contextlib.suppress(OSError):
                while text:  # not sys.stderr.write: a thread stuck inside its lock would break the interpreter's exit
                    text = text[os.write(sys.stderr.fileno(), text) :]
