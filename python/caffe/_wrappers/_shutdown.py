"""Gets daemon threads out of the library before the interpreter ends.

Python ends such a thread when it next asks for the GIL, which inside C++ aborts the process.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable

Stop = Callable[[], None] | None

_TIMEOUT_SECONDS = 30
_calls: dict[object, Stop] = {}
_exiting_thread: list[int] = []


def enter(stop: Stop) -> object:
    """Notes a call that releases the GIL, until `leave`. `stop` makes a long one return soon."""
    call = object()
    _calls[call] = stop
    if _exiting_thread and threading.get_ident() not in _exiting_thread:
        leave(call)
        raise SystemExit
    return call


def leave(call: object) -> None:
    _calls.pop(call, None)


@atexit.register
def _wait_for_calls() -> None:
    _exiting_thread.append(threading.get_ident())
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while _calls and time.monotonic() < deadline:
        for stop in filter(None, list(_calls.values())):
            stop()
        time.sleep(0.001)


os.register_at_fork(after_in_child=_calls.clear)
