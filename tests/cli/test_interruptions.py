"""A signal or a node's restart loses nothing that has run."""

import os
import pty
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.cli import assert_refused, finish, kernelproof, started
from tests.support.servers import running_server, shared_server, wait_until

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
NODE = ["--device", "cpu", "--metrics-port", "0"]
RELU = ["-e", "relu", "--dtype", "float32"]


def default_signals():
    """The tests may run under nohup, or in the background."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def burn_in(node, *flags, duration="10m", **options):
    arguments = ["check", "mb1ic4ih8oc4kh3", "--server", node.target, "--device", "cpu", "--duration", duration]
    return started(*arguments, *flags, **{"preexec_fn": default_signals} | options)


def wait_for_calls(node):
    before = node.metric("kernelproof_calls_total")
    wait_until(lambda: node.metric("kernelproof_calls_total") > before + 10)


def junit_errors():
    return [error.get("message") for error in ElementTree.parse("r.xml").iter("error")]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("number", SIGNALS)
def test_a_stopped_burn_in_reports_what_has_run(number):
    node = shared_server(*NODE)
    with burn_in(node, "--json", "--junit", "r.xml", "--html", "r.html") as process:
        wait_for_calls(node)
        process.send_signal(number)
        finished = finish(process)
    assert (finished.code, finished.json["passed"]) == (128 + number, False)
    assert finished.json["counts"]["pass"] > 1
    assert junit_errors() == ["interrupted"]
    assert "interrupted" in Path("r.html").read_text()


def test_a_burn_in_whose_terminal_closes_writes_its_files():
    node, (ours, theirs) = shared_server(*NODE), pty.openpty()

    def take_terminal():
        default_signals()
        os.login_tty(theirs)

    with burn_in(node, "--junit", "r.xml", preexec_fn=take_terminal) as process:
        os.close(theirs)
        wait_for_calls(node)
        os.close(ours)
        assert finish(process).code == 128 + signal.SIGHUP
    assert junit_errors() == ["interrupted"]


def test_a_burn_in_under_nohup_goes_on():
    node = shared_server(*NODE)
    with burn_in(node, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) as process:
        wait_for_calls(node)
        process.send_signal(signal.SIGHUP)
        wait_for_calls(node)
        process.terminate()
        assert finish(process).code == 128 + signal.SIGTERM


def test_a_burn_in_goes_on_after_a_restart_and_does_not_wait_for_a_hung_node():
    with running_server(*NODE) as node, burn_in(node, "--json") as process:
        wait_for_calls(node)
        node.process.kill()
        assert "waiting for" in process.stderr.readline()
        with running_server(*NODE, "--port", node.port) as restarted:
            wait_for_calls(restarted)
            restarted.process.send_signal(signal.SIGSTOP)
            process.terminate()
            finished = finish(process)
    [run] = finished.json["runs"]
    outage, rest = [case for case in run["cases"] if case["status"] == "error"]
    assert (run["passed"], rest["reason"]) == (False, "interrupted")
    assert run["rounds"] > int(outage["name"].rstrip(")").split()[-1]) + 2


@pytest.mark.slow
def test_a_node_that_dies_during_a_burn_in_does_not_pass():
    with running_server(*NODE) as node, burn_in(node, duration="5") as process:
        wait_for_calls(node)
        node.process.kill()
        assert_refused(finish(process), "did not come back", code=3)


def test_a_burn_in_that_can_never_run_ends_at_once():
    with burn_in(shared_server(*NODE), "--reference", "gpu") as process:
        assert_refused(finish(process), "no GPU is available", code=3)


@pytest.mark.parametrize("number", SIGNALS)
def test_a_stopped_sweep_reports_what_has_run_and_ends_its_command(number):
    hang_on_the_fourth = "echo >> calls; [ $(wc -l < calls) = 4 ] && { sleep 600 & echo $! > new; mv new pid; wait; }"
    command = f"{hang_on_the_fourth}; cp {{case}}/expected.bin {{case}}/actual.bin"
    flags = [*RELU, "--no-deterministic", "--timeout", "600", "--json", "--junit", "r.xml"]
    with started("sweep", "--exec", command, *flags, preexec_fn=default_signals) as process:
        wait_until(Path("pid").exists)
        process.send_signal(number)
        finished = finish(process)
    assert (finished.code, finished.json["ran"], finished.json["passed"]) == (128 + number, 3, False)
    assert junit_errors() == ["interrupted"]
    wait_until(lambda: not is_running(int(Path("pid").read_text())))


def test_a_stopped_sweep_keeps_its_failures():
    command = "echo >> calls; [ $(wc -l < calls) = 4 ] && { touch hung; sleep 600; }; exit 1 # {case}"
    with started("sweep", "--exec", command, *RELU, "--timeout", "600", "-o", "kept") as process:
        wait_until(Path("hung").exists)
        process.terminate()
        assert_refused(finish(process), "3 failed", "interrupted", code=1)
    assert_refused(kernelproof("verify", "kept"), "actual.bin is missing", code=1)


def test_a_stopped_verify_of_a_folder_reports_what_has_run():
    assert kernelproof("cases", *RELU, "--cases", "2").code == 0
    shutil.copy("cases/0002-elementwise/expected.bin", "cases/0002-elementwise/actual.bin")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with started("verify", "cases", "--server", address) as process, silent.accept()[0]:
            process.terminate()
            assert_refused(finish(process), "actual.bin is missing", "the rest: interrupted", code=1)


@pytest.mark.slow
def test_sigterm_ends_a_kernel_that_hangs_in_native_code():
    Path("stuck.py").write_text("import os\ndef k(op, a):\n    os.system('touch hung; read line')\n")
    with started("sweep", "stuck:k", *RELU, stdin=subprocess.PIPE) as process:
        wait_until(Path("hung").exists)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
