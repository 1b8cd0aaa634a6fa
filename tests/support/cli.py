"""Runs the command line in this process."""

import contextlib
import io
import json
from typing import NamedTuple

import pytest

from kernelproof_cli import main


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
