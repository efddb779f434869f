"""A peer's own process, which prepares its work and then waits for its turn on the device."""

import functools
import multiprocessing
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from .. import BenchmarkError


def _main(pipe: Connection, work: Callable[..., object], *arguments: object) -> None:
    @functools.cache  # Only the first call waits.
    def wait_for_turn() -> None:
        pipe.send(None)
        pipe.recv()

    try:
        pipe.send(work(wait_for_turn, *arguments))
    except (BenchmarkError, ImportError, EOFError) as error:
        sys.exit(str(error))


class PeerProcess:
    """Calls `work(wait_for_turn, *arguments)` in a new interpreter. A `with` block ends it."""

    def __init__(self, name: str, work: Callable[..., object], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_main, name=name, args=(far_end, work, *arguments))
        with far_end:
            self._process.start()

    def __enter__(self) -> "PeerProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()

    def wait_until_ready(self) -> None:
        """Returns once it waits for its turn, or has failed."""
        self._pipe.poll(None)

    def take_turn(self) -> Any:
        """Lets it go on, and returns the result of its work."""
        try:
            self._pipe.recv()
            self._pipe.send(None)
            return self._pipe.recv()
        except (ConnectionError, EOFError):
            self._process.join()
            name, status = self._process.name, self._process.exitcode
            raise BenchmarkError(f"{name} ended with status {status}") from None
