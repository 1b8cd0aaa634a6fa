"""The log: one JSON object a line, on standard error."""

import contextlib
import json
import logging
import os
import queue
import sys
import threading
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener

log = logging.getLogger("kernelproof")

_BACKLOG = 10_000
_LAST_LINES_SECONDS = 1.0


@contextlib.contextmanager
def json_logging(level: str) -> Iterator[None]:
    """Writes from a thread of its own, so that a reader who falls behind costs lines, which are counted, not calls."""
    backlog: queue.Queue[logging.LogRecord] = queue.Queue()
    handler, writer = _JsonHandler(backlog), QueueListener(backlog, _StandardError())
    log.setLevel(level.upper())
    logging.root.addHandler(handler)
    writer.start()
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        # stop() waits for the last line to be read, which may be never.
        stopping = threading.Thread(target=writer.stop, daemon=True)
        stopping.start()
        stopping.join(_LAST_LINES_SECONDS)


class _JsonHandler(QueueHandler):
    def __init__(self, backlog: queue.Queue[logging.LogRecord]) -> None:
        super().__init__(backlog)
        self._backlog, self._dropped = backlog, 0

    def emit(self, record: logging.LogRecord) -> None:
        if self._backlog.qsize() >= _BACKLOG:
            self._dropped += 1
        else:
            super().emit(record)
            self._dropped = 0

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line: dict[str, object] = {"time": time, "level": record.levelname.lower(), "event": record.getMessage()}
        if self._dropped:
            line["lines_dropped"] = self._dropped
        if record.exc_info:
            # It says where the failure was, but not its message, which may quote data.
            kind, _, frames = record.exc_info
            places = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(frames)]
            line |= {"error": getattr(kind, "__name__", None), "where": places}
        return json.dumps(line | vars(record).get("facts", {}))


class _StandardError(logging.Handler):
    def handle(self, record: logging.LogRecord) -> bool:
        # It takes neither this handler's lock nor that of sys.stderr: Python cannot exit while a stuck thread has one.
        text = f"{record.msg}\n".encode()
        with contextlib.suppress(OSError):
            while text:
                text = text[os.write(sys.stderr.fileno(), text) :]
        return True
