import dataclasses
import itertools
import json
import shutil
import socket
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import kernelproof as kp
from kernelproof._dtypes import FLOATS, INTEGERS
from kernelproof._expression import ARITY, Apply, walk
from kernelproof_cli.fills import reseeded
from kernelproof_cli.suite import built_in_suite, composable_kernel, reference_cases
from tests.support import flipping_node
from tests.support.cli import assert_refused, kernelproof
from tests.support.emulated_gpu import EmulatedGpu
from tests.support.servers import running_server, shared_server

CONV, MAX_POOL = "mb1ic4ih8oc4kh3", "pool --input 1x4x8x8 -F 1"


def flawed_node(call):
    return running_server(command=flipping_node.COMMAND, env={"FLIP_CALL": str(call)})


def verdicts(finished, key):
    return {key(run): run["passed"] for run in finished.json["runs"]}


@pytest.fixture
def dead_address():
    with socket.socket() as bound:  # held, and never listening
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.mark.slow  # CI runs the suite with `make check`.
def test_the_built_in_suite_passes_on_the_cpu():
    finished = kernelproof("check", "--device", "cpu", "--html", "r.html", "--junit", "r.xml")
    count = len(built_in_suite())
    assert finished.code == 0, finished.out
    assert finished.out.endswith(f"PASS: {count} passed; no GPU was tested\n")
    assert "conv_numpy" in finished.out
    assert len(ElementTree.parse("r.xml").findall(".//testcase")) == count
    assert "ck/conv known answer 7" in Path("r.html").read_text()


@pytest.mark.gpu
def test_the_built_in_suite_passes_on_a_gpu_node():
    finished = kernelproof("check", "--server", shared_server().target, "--device", "cuda", "--duration", "1")
    assert finished.code == 0, finished.out
    assert "no GPU" not in finished.out
    assert "GPU reference" in finished.out


@pytest.mark.gpu
def test_the_built_in_suite_passes_by_the_gpu_reference():
    finished = kernelproof("check", "conv", "topk", "--device", "cuda", "--reference", "gpu", "--json")
    assert finished.code == 0, finished.out
    assert '"reference": "gpu"' in finished.out


@pytest.mark.gcc
def test_check_on_a_gpu_first_compares_the_references(monkeypatch):
    gpus = (EmulatedGpu(),)
    monkeypatch.setattr("kernelproof_server.engine.find_gpus", lambda: (gpus, ""))
    monkeypatch.setattr("kernelproof_cli.suite.built_in_suite", lambda _: [*composable_kernel.problems()][:16])
    finished = kernelproof("check", "--verbose")
    assert finished.code == 0, finished.out
    assert finished.out.count("gpu reference/ck/conv device") == 5


def test_the_gpu_reference_needs_a_gpu():
    finished = kernelproof(
        "check", CONV, "--server", shared_server("--device", "cpu").target, "--device", "cpu", "--reference", "gpu"
    )
    assert_refused(finished, "reference: no GPU is available", code=3)
    assert_refused(kernelproof("check", "--reference", "tpu"), "reference: expected")


def test_the_suite_covers_every_op_dtype_layout_and_function():
    suite = built_in_suite()
    signatures = [problem.signature for problem in suite]
    covered = {(type(s.op), s.data_dtype, getattr(s.op, "layout", None)) for s in signatures}
    layouts = ("channels_first", "channels_last")
    assert covered >= {
        *itertools.product([kp.Conv], FLOATS, layouts),
        *itertools.product([kp.Pool], FLOATS + INTEGERS, layouts),
        *itertools.product([kp.Elementwise], FLOATS, [None]),
        *itertools.product([kp.TopK], FLOATS + INTEGERS, [None]),
    }
    used = {node.function for s in signatures if s.tree for node in walk(s.tree) if isinstance(node, Apply)}
    assert used == set(ARITY)
    assert len({problem.name for problem in suite}) == len(suite)


def test_an_ops_name_picks_its_part_of_the_suite():
    [run] = kernelproof("check", "topk", "--device", "cpu", "--json").json["runs"]
    assert {case["report"]["problem"][:4] for case in run["cases"]} == {"TopK"}


def test_a_known_answer_can_fail(monkeypatch):
    def spoilt(problem):
        return dataclasses.replace(problem, is_known_answer=lambda y: problem.is_known_answer((y[0] * 1.001, *y[1:])))

    known = [spoilt(problem) for problem in composable_kernel.problems() if problem.is_known_answer]
    monkeypatch.setattr("kernelproof_cli.suite.built_in_suite", lambda _: known)
    assert_refused(kernelproof("check", "--device", "cpu"), "not the known answer", "0 passed, 11 failed", code=1)


def test_another_seed_gives_other_data():
    problem = built_in_suite(["conv"])[-1]
    first, again, other = (reseeded(problem, seed).tensors[0].array() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_skipped_problems_are_listed_and_never_pass():
    some = kernelproof("check", CONV, "convint8 -F 2", "--device", "cpu")
    assert_refused(some, "SKIPPED: convint8 -F 2", "gradients in int8", "1 passed, 1 skipped", code=0)
    assert_refused(
        kernelproof("check", "convint8 -F 2", "--device", "cpu", "--junit", "r.xml"), "gradients", "nothing ran"
    )
    assert ElementTree.parse("r.xml").getroot().get("errors") == "1"


def test_names_stay_text():
    name = "<script>alert(1)</script> [/red] ]]> \x01"
    problem = {"schema_version": 1, "name": name, "op": {"type": "topk", "k": 1}, "inputs": [{"shape": [3]}]}
    finished = kernelproof("check", json.dumps(problem), "--device", "cpu", "--html", "r.html", "--junit", "r.xml")
    assert name[:-2] in finished.out
    assert "<script" not in Path("r.html").read_text()
    assert ElementTree.parse("r.xml").find(".//testcase").get("name").startswith(name[:-1])


def test_a_node_without_a_gpu_passes_only_when_asked_for_its_cpu():
    target = shared_server("--device", "cpu").target
    assert_refused(kernelproof("check", CONV, "--server", target), "no GPU", "--device cpu", code=3)
    assert_refused(kernelproof("check", CONV, "--server", target, "--device", "cpu"), "no GPU was tested", code=0)


def test_a_row_a_gpu_and_a_failure_outranks_a_dead_node(dead_address):
    with flawed_node(0) as node:
        servers = ["--server", node.target, "--server", dead_address]
        finished = kernelproof("check", MAX_POOL, *servers, "--json", "--html", "r.html")
        assert finished.code == 1
        by_uuid = verdicts(finished, lambda run: run["device"] and run["device"]["uuid"])
        assert by_uuid == {"GPU-sound": True, "GPU-flawed": False, None: False}
        assert "Where the errors lie" in Path("r.html").read_text()
        assert_refused(
            kernelproof("check", MAX_POOL, *servers, "--device", "cuda:0"), "GPU-sound", dead_address, code=3
        )


def test_cases_that_run_side_by_side_keep_their_order_and_a_nodes_limits():
    limits = ("--max-calls-in-flight", 4, "--max-queued-calls", 4)
    with running_server(*limits, command=flipping_node.COMMAND, env={"FLIP_CALL": "-1"}) as node:
        finished = kernelproof("check", "rms-norm", "--server", node.target, "--json")
    assert finished.code == 0, finished.out
    suite = built_in_suite(["rms-norm"])
    names = [f"gpu reference/{problem.name}" for problem in reference_cases(suite)] + [one.name for one in suite]
    assert [[result["name"] for result in run["cases"]] for run in finished.json["runs"]] == [names, names]


def test_a_name_means_each_of_its_addresses(monkeypatch):
    node, resolve = shared_server("--device", "cpu"), socket.getaddrinfo

    def two_addresses(host, *arguments, **options):
        hosts = ("127.0.0.1", "127.0.0.2") if host == "nodes.test" else (host,)
        return [found for address in hosts for found in resolve(address, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", two_addresses)
    with socket.socket() as dead:
        dead.bind(("127.0.0.2", node.port))
        flags = ["--device", "cpu", "--json"]
        finished = kernelproof("check", CONV, "--server", f"nodes.test:{node.port}", *flags)
    assert finished.code == 3
    assert verdicts(finished, lambda run: run["server"]) == {node.target: True, f"127.0.0.2:{node.port}": False}


@pytest.mark.parametrize(
    ("call", "duration", "seed"), [(1, 0.01, 0), (2, 0.01, 0), pytest.param(7, 5, 3, marks=pytest.mark.slow)]
)
def test_a_burn_in_catches_one_flipped_bit_that_is_within_the_bound(call, duration, seed):
    with flawed_node(call) as node:
        finished = kernelproof("check", CONV, "--server", node.target, "--duration", duration, "--json")
    assert finished.code == 1
    sound, flawed = finished.json["runs"]
    assert sound["passed"]
    [failure] = [case for case in flawed["cases"] if case["status"] != "pass"]
    assert failure["name"].endswith(f"(seed {seed})")
    assert "differs between repeats in 1 of 144 values" in failure["reason"]
    assert "mask 0x1" in failure["reason"]
    assert failure["report"]["passed"]


def test_info_shows_every_node_and_fails_if_one_is_dead(dead_address):
    live = [shared_server().target, shared_server("--device", "cpu").target]
    assert_refused(kernelproof("info", "--server", ",".join(live)), *live, code=0)
    assert_refused(
        kernelproof("info", "--server", f"{live[0]},{dead_address}"), live[0], f"ERROR: {dead_address}", code=3
    )
    finished = kernelproof("info", "--server", dead_address, "--server", live[0], "--json")
    assert (finished.code, finished.json["server"], finished.json["version"]) == (3, live[0], kp.__version__)
    assert [(node["server"], "error" in node) for node in finished.json["nodes"]] == [
        (dead_address, True),
        (live[0], False),
    ]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_token_and_mutual_tls():
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -days 1"
    names = "-addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem"
    subprocess.run(f"{make} {names}".split(), check=True, capture_output=True)
    serving = "--device cpu --token secret --tls-cert cert.pem --tls-key key.pem --tls-client-ca cert.pem"
    with running_server(*serving.split()) as node:
        check = ["check", CONV, "--server", f"localhost:{node.port}", "--device", "cpu"]
        tls = ["--tls-ca", "cert.pem", "--tls-client-cert", "cert.pem", "--tls-client-key", "key.pem"]
        assert kernelproof(*check, *tls, "--token", "secret").code == 0
        assert_refused(kernelproof(*check, *tls, "--token", "guess"), "token", code=3)
        assert kernelproof(*check, *tls[:2], "--token", "secret").code == 3
