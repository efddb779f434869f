"""Runs peers in processes that compile side by side, and then use the device one at a time.

A process reports when it has compiled, before it has run a kernel. In its turn it has the device to
itself, since tuning times kernels too. While it is timed, the other processes are stopped as well.
"""

import contextlib
import dataclasses
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import BenchmarkError
from ..case import Case
from ..results import Result


@dataclasses.dataclass(frozen=True)
class Entry:
    peer: str
    precision: str
    case: Case

    def __str__(self) -> str:
        return f"{self.peer}, {self.case.job} of {self.case.spec} in {self.precision}"


class _Worker:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self._log = Path(entry.case.folder, f"{entry.peer}-{entry.precision}.log")
        self._channel, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-m", f"{__package__}.worker", str(far_end.fileno())]
        command += [entry.peer, entry.precision, json.dumps(dataclasses.asdict(entry.case))]
        with far_end, self._log.open("w") as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, pass_fds=[far_end.fileno()], start_new_session=True
            )

    def fileno(self) -> int:
        return self._channel.fileno()

    def receive(self) -> Any:
        # The compilers that it started may hold the channel open after it has died.
        while not select.select([self], [], [], 1)[0] and self.alive():
            pass
        with contextlib.suppress(BlockingIOError, ConnectionError):
            if message := self._channel.recv(1 << 16, socket.MSG_DONTWAIT):
                return json.loads(message)
        ending = "\n".join(self._log.read_text().splitlines()[-12:])
        raise BenchmarkError(f"{self.entry} ended with {self._process.wait()}:\n{ending}")

    def alive(self) -> bool:
        return self._process.poll() is None

    def proceed(self) -> Any:
        """Lets it go on, and returns its next report."""
        with contextlib.suppress(ConnectionError):  # `receive` says why.
            self._channel.send(b".")
        return self.receive()

    def signal(self, number: int) -> None:
        """Reaches its compilers too."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        self._process.wait()
        self._channel.close()


def _take_turn(worker: _Worker, others: Sequence[_Worker]) -> tuple[Result, str]:
    worker.receive()
    worker.proceed()
    try:
        for other in others:
            other.signal(signal.SIGSTOP)
        row, version = worker.proceed()
    finally:
        for other in others:
            other.signal(signal.SIGCONT)
    return Result(**row), version


def measure(
    entries: Sequence[Entry], side_by_side: int
) -> Iterator[tuple[Result, str] | BenchmarkError]:
    """Yields each entry's result and its peer's version, or its failure, as they come."""
    waiting, running = list(entries), list[_Worker]()
    try:
        while waiting or running:
            while waiting and len(running) < side_by_side:
                running.append(_Worker(waiting.pop(0)))
            ready = select.select(running, [], [], 1)[0] or [w for w in running if not w.alive()]
            for worker in ready[:1]:
                try:
                    yield _take_turn(worker, [other for other in running if other is not worker])
                except BenchmarkError as error:
                    yield error
                worker.end()
                running.remove(worker)
    finally:
        for worker in running:
            worker.end()
