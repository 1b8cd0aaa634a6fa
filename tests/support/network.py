"""A host of the test's own: network and mount namespaces in which nothing reaches, or is reached from, the outside."""

import contextlib
import socket
import struct
import subprocess
import sys

import pytest

from .servers import COMMAND, ROOT, environment, running_server

IPV4, IPV6 = "192.0.2.1", "2001:db8::1"  # from the ranges that are kept for documentation
NAME = "gpu-node"


class Host:
    def __init__(self, pid):
        self.enter = ("nsenter", f"--target={pid}", "--user", "--net", "--mount", "--preserve-credentials")

    def prefix(self, folder=ROOT):
        return (*self.enter, "env", f"--chdir={folder}")

    def run(self, *command, folder=ROOT, **variables):
        words = [*self.prefix(folder), *map(str, command)]
        return subprocess.run(words, env=environment(**variables), capture_output=True, text=True, timeout=120)

    def kernelproof(self, *arguments, **variables):
        return self.run(*COMMAND, *arguments, **variables)

    def python(self, script, *arguments, **variables):
        result = self.run(sys.executable, "-c", script, *arguments, **variables)
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    def serving(self, *flags, env=None):
        return running_server("--device", "cpu", *flags, env=env, command=(*self.prefix(), *COMMAND))


@contextlib.contextmanager
def private_host(folder, names=(NAME,)):
    """Its /etc/hosts gives IPV4 for each of `names`, and its DNS server is whatever listens on its own loopback."""
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{IPV4} {' '.join(names)}\n")
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    script = f"""
        ip link set lo up
        ip address add {IPV4}/32 dev lo
        ip address add {IPV6}/128 dev lo nodad
        mount --bind hosts /etc/hosts
        mount --bind resolv.conf /etc/resolv.conf
        echo ready
        exec cat
    """
    command = ["env", "unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", script]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs unshare, ip, and the right to make namespaces")
        yield Host(holder.pid)


def answer_dns(server):
    """Gives IPV4 as the only address of every name."""
    while True:
        query, asker = server.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        wants_ipv4 = question[-4:-2] == b"\0\1"
        header = query[:2] + struct.pack("!5H", 0x8180, 1, wants_ipv4, 0, 0)
        record = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(IPV4)
        server.sendto(header + question + record * wants_ipv4, asker)
