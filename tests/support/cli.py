"""Runs the command line in this process, or in another."""

import contextlib
import io
import json
import subprocess
from typing import NamedTuple

import pytest

from kernelproof_cli import main
from tests.support.servers import COMMAND, environment


class Finished(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


def kernelproof(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    assert "a bug in kernelproof" not in err.getvalue(), err.getvalue()
    return Finished(stop.value.code or 0, out.getvalue(), err.getvalue())


def assert_refused(finished, *words, code=2):
    assert finished.code == code, finished
    for word in words:
        assert word in finished.err + finished.out, finished


@contextlib.contextmanager
def started(*arguments, **options):
    """The command in a process of its own, which is killed if the test leaves it running."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment()} | options
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    out, err = process.communicate(timeout=60)
    return Finished(process.returncode, out, err)
