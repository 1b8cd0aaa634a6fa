"""Real `kernelproof serve` processes on loopback.

with running_server("--device", "cpu") as node:
    kp.Client(node.target)
"""

import atexit
import contextlib
import functools
import json
import os
import re
import select
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
COMMAND = (sys.executable, "-m", "kernelproof_cli")
RELEASED_COMMIT = "d4d1aaf7900e8f3c66177fd6582e4e7501927a0b"  # This is release 0.1.0.
_START_SECONDS = 60


def environment(**extra):
    """For a child that imports this source tree, whatever the settings of the shell that runs the tests."""
    paths = [ROOT / "client", ROOT / "cli", ROOT / "server", ROOT, os.environ.get("PYTHONPATH")]
    kept = {name: value for name, value in os.environ.items() if not name.startswith("KERNELPROOF_") or "CACHE" in name}
    return kept | {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)} | extra


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.01)


class Server:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path

    @functools.cached_property
    def addresses(self):
        """Waits for the server to start."""
        ready, _, _ = select.select([self.process.stdout], [], [], _START_SECONDS)
        found = dict(re.findall(r"(\w+) on (\S+:\d+)", self.process.stdout.readline() if ready else ""))
        assert "listening" in found, f"the server did not start:\n{self.log()}"
        return found

    @property
    def target(self):
        return self.addresses["listening"]

    @property
    def port(self):
        return int(self.target.rpartition(":")[2])

    def peak_bytes(self):
        """The most memory that the process has ever had resident."""
        return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self.process.pid}/status").read_text())[1]) << 10

    def log(self):
        return self._log_path.read_text()

    def events(self, name):
        lines = [json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["event"] == name]

    def metric(self, name, **labels):
        """Summed over the samples with these labels. The server needs --metrics-port."""
        return sum(sample.value for sample in self.samples(name, **labels))

    def samples(self, name, **labels):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.addresses['metrics']}/metrics", timeout=30) as page:
            families = list(text_string_to_metric_families(page.read().decode()))
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return [sample for sample in samples if labels.items() <= sample.labels.items()]


@contextlib.contextmanager
def running_server(*flags, env=None, command=COMMAND, wait=True):
    """`command` stands in for `kernelproof`. With wait=False, several servers can start side by side."""
    with tempfile.TemporaryDirectory() as folder:
        log_path = Path(folder, "log")
        with log_path.open("w") as log:
            process = subprocess.Popen(
                [*command, "serve", "--port", "0", *map(str, flags)],
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment(**(env or {})),
                text=True,
            )
        with process:
            try:
                server = Server(process, log_path)
                if wait:
                    _ = server.addresses
                yield server
            finally:
                process.kill()


@functools.cache
def shared_server(*flags):
    """One server for each set of flags, kept until the tests end. Do not stop it."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(running_server(*flags))
