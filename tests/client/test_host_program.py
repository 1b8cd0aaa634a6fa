"""The library is a guest in someone else's process."""

import gc
import platform
import subprocess
import sys
import weakref

import numpy as np
import pytest

import kernelproof as kp
from tests.support.servers import environment, shared_server, wait_until


def run_script(script, *arguments, **variables):
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout.split()


KEPT_AFTER_FREEING = """
import sys, numpy as np, kernelproof as kp
def resident():
    return int(open("/proc/self/statm").read().split()[1]) >> 8
for target in ("local", sys.argv[1]):
    assert kp.Client(target).verify(kp.Elementwise("neg"), np.ones(9), actual=-np.ones(9))
before = resident()
buffers = [np.ones(16 << 20, np.uint8) for _ in range(16)]
del buffers[:-1]
print(resident() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator in question is glibc's")
def test_a_verdict_leaves_the_allocator_as_it_was():
    [mebibytes] = run_script(KEPT_AFTER_FREEING, shared_server().target)
    assert int(mebibytes) < 64


@pytest.mark.parametrize("size", [8, 1 << 19], ids=["unary", "stream"])
@pytest.mark.parametrize("refuser", ["server", "nobody", "engine"])
def test_a_refused_call_lets_go_of_its_inputs_without_the_cycle_collector(refuser, size):
    target = {"server": shared_server().target, "nobody": "127.0.0.1:1", "engine": "local"}[refuser]
    x = np.ones(size, np.float32)
    alive = weakref.ref(x)
    with kp.Client(target, device="cuda:999") as client:
        gc.disable()
        try:
            try:
                client.topk(x, 1)
            except kp.Unavailable:
                del x
            wait_until(lambda: alive() is None, 5)  # the thread that fed a stream ends a moment later
        finally:
            gc.enable()


FORK = """
import os, signal, sys, threading, time, numpy as np, kernelproof as kp
target, busy = sys.argv[1:]
client, long_call = kp.Client(target, device="cpu", timeout=60), threading.Event()
client.info()

def keep_busy():
    long_call.set()
    try:
        client.conv(kp.Fill("constant", (1, 1, 1 << 22), value=1), kp.Fill("constant", (1, 1, 1 << 15), value=1))
    except kp.Error:
        pass

if busy == "busy":
    threading.Thread(target=keep_busy, daemon=True).start()
    long_call.wait()
    time.sleep(0.5)
if not os.fork():
    signal.alarm(30)
    for make in (lambda: client, lambda: kp.Client(target, device="cpu")):
        try:
            with make() as used:
                print(used.topk([1.0, 7.0], 1)[0][0], flush=True)
        except kp.Unavailable as error:
            print("explained" if "forked" in str(error) else error, flush=True)
    os._exit(0)
assert os.wait()[1] == 0
print(client.topk([1.0, 7.0], 1)[0][0], flush=True)
os._exit(0)
"""


@pytest.mark.parametrize(
    ("where", "state", "in_child"),
    [("server", "idle", "7.0"), ("server", "busy", "explained"), ("local", "busy", "7.0")],
)
def test_a_forked_child_works_or_says_why_not(where, state, in_child):
    target = shared_server().target if where == "server" else where
    assert run_script(FORK, target, state) == [in_child, in_child, "7.0"]


SHARDED = """
import jax, jax.numpy as jnp, kernelproof as kp
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.sharding.PartitionSpec("rows"))
for dtype in (jnp.float32, jnp.bfloat16):
    whole = jnp.arange(8, dtype=dtype).reshape(4, 2)
    for x in (whole, jax.device_put(whole, rows)):
        print(len(x.devices()), kp.verify(kp.Elementwise("neg"), x, actual=-x).verdict)
"""


@pytest.mark.jax
def test_jax_arrays_whole_and_sharded():
    two_cpus = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    assert run_script(SHARDED, **two_cpus) == ["1", "pass", "2", "pass"] * 2
