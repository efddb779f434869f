"""Ranks on several hosts, which are network namespaces here, meet without MPI."""

import contextlib
import random
import shutil
import socket
import subprocess
import sys
import time

import pytest

from fake_gpus import SOLVER, joins, needs_fake_gpus, start
from rank_support import CAFFE

pytestmark = needs_fake_gpus

TRAIN = [CAFFE, "train", "--solver", "solver.prototxt"]


@pytest.fixture(autouse=True)
def solver(tmp_path):
    (tmp_path / "solver.prototxt").write_text(SOLVER)


class Host:
    """A network namespace, with an /etc/hosts and a /dev/shm of its own."""

    def __init__(self, stack):
        self._process = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.enter_context(self._process)
        if not self._process.stdout.readline():
            pytest.skip("cannot make network namespaces")
        self.pid = self._process.pid
        self.run("ip link set lo up; mount -t tmpfs none /dev/shm")

    def words(self, *words):
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", "--wd=.", *words]

    def run(self, script):
        subprocess.run(self.words("sh", "-ec", script), check=True)


@pytest.fixture
def hosts():
    """Two hosts in different subnets, with /32 addresses, and a router between them.

    Each host's first interface leads nowhere. Rank 0's name is 127.0.1.1 on its own host, as on
    Debian.
    """
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    with contextlib.ExitStack() as stack:
        router, pair = Host(stack), [Host(stack), Host(stack)]
        router.run("cd /proc/sys/net; echo 1 | tee ipv4/ip_forward > ipv6/conf/all/forwarding")
        for n, host in enumerate(pair):
            host.run(f"""ip link add stub type veth peer name other; ip link set stub up
                ip address add 192.168.{n}.2/24 dev stub
                echo {"10.0.0.2" if n else "127.0.1.1"} head > hosts{n}
                mount --bind hosts{n} /etc/hosts""")
            router.run(f"""ip link add to{n} type veth peer name uplink{n} netns {host.pid}
                ip link set to{n} up; ip address add 10.{n}.0.1/24 dev to{n}
                ip address add fd00:{n}::1/64 dev to{n} nodad""")
            host.run(f"""ip link set uplink{n} up; ip address add 10.{n}.0.2/32 dev uplink{n}
                ip route add default via 10.{n}.0.1 dev uplink{n} onlink
                ip address add fd00:{n}::2/64 dev uplink{n} nodad
                ip -6 route add default via fd00:{n}::1""")
        yield pair


@pytest.mark.parametrize(
    ("address", "family"),
    [
        ("NCCL_COMM_ID=10.0.0.2:7000", "AF_INET"),
        ("NCCL_COMM_ID=head:7000", "AF_INET"),
        ("NCCL_COMM_ID=[fd00:0::2]:7000", "AF_INET6"),
        ("MASTER_ADDR=fd00:0::2", "AF_INET6"),
    ],
)
@pytest.mark.parametrize("interface", ["cli", "python"])
def test_one_process_for_each_pod_uses_all_gpus_across_subnets(
    interface, address, family, hosts, tmp_path
):
    words = [*TRAIN, "--gpu", "all"]
    if interface == "python":
        words = [sys.executable, "-c", "import caffe; caffe.train('solver.prototxt', 'all')"]
    second, first = (
        hosts[n].words("env", address, "WORLD_SIZE=2", f"RANK={n}", *words) for n in (1, 0)
    )
    with start(second, tmp_path) as early:
        early.await_condition(lambda: len(list(tmp_path.glob("*.calls"))) == 2)
        time.sleep(0.5)  # Rank 0 is late.
        with start(first, tmp_path) as late:
            assert "Ranks: 4, over NCCL" in late.wait()
        early.wait()
    assert joins(tmp_path) == [f"{n} 4 {n % 2} =uplink{n // 2} {family} -" for n in range(4)]


def rank(number, size, port, folder, *flags):
    """As if it were alone on its host."""
    settings = {"RANK": number, "WORLD_SIZE": size, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
    settings = {name: str(value) for name, value in settings.items()}
    return start([*TRAIN, "--gpu=0", *flags], folder, NCCL_COMM_ID=f"127.0.0.1:{port}", **settings)


def test_strangers_at_rank_zeros_port_do_no_harm(free_port, tmp_path):
    def connect():
        with contextlib.suppress(ConnectionRefusedError):
            return stack.enter_context(socket.create_connection(("127.0.0.1", free_port)))

    noise = random.Random(1)
    words = [b"doppio ", b"0 ", b"-1 ", b"2 ", b"9" * 30, b"GET / ", b"\xff", b"\0"]
    with rank(0, 2, free_port, tmp_path) as first, contextlib.ExitStack() as stack:
        first.await_condition(connect)  # This one stays silent.
        for trial in range(200):
            text = b"".join(noise.choices(words, k=noise.randrange(6)))
            with connect() as stranger:
                stranger.sendall(text.ljust(256, b"\0") if trial % 4 else text)
        with rank(1, 2, free_port, tmp_path) as second:
            second.wait()
        assert "Ranks: 2, over NCCL" in first.wait()


@pytest.mark.parametrize(
    ("places", "timeout", "message"),
    [
        ([(1, 2)], 1, "rank 0 does not answer at 127.0.0.1:"),
        ([(0, 2)], 1, "rank 1 has not reached rank 0, and the time-out of 1 s"),
        ([(0, 2), (1, 3)], 100, "rank 1 counts 3 ranks, but rank 0 counts 2"),
        ([(0, 3), (1, 3), (1, 3)], 100, "two processes are rank 1"),
    ],
)
def test_every_rank_names_why_they_cannot_meet(places, timeout, message, free_port, tmp_path):
    with contextlib.ExitStack() as stack:
        flag = f"--rank_timeout={timeout}"
        jobs = [stack.enter_context(rank(*place, free_port, tmp_path, flag)) for place in places]
        for job in jobs:
            assert message in job.wait(succeeds=False)


@pytest.mark.parametrize("port", ["", "0", "65536", "7x", "1:"])
def test_a_wrong_address_is_named(port, tmp_path):
    with rank(1, 2, port, tmp_path) as job:
        assert f'"127.0.0.1:{port}"; NCCL_COMM_ID must be HOST:PORT' in job.wait(succeeds=False)
