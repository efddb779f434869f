"""What SIGTERM does to a script that is training."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def saving_on_sigterm(stop: Callable[[], None], save: Callable[[], None]) -> Iterator[None]:
    """Puts off the end of the process until `stop` has ended the block, and `save` has run.

    A script that has a handler of its own, or trains on another thread, is left alone.
    """
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    ):
        yield
        return
    received = False

    def note(*_: object) -> None:
        nonlocal received
        received = True
        stop()

    signal.signal(signal.SIGTERM, note)
    try:
        yield
        if received:
            save()
    except Exception as error:
        if received:
            print(f"Nothing was saved on SIGTERM: {error}", file=sys.stderr, flush=True)
        raise
    finally:
        if signal.getsignal(signal.SIGTERM) is note:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received:
            signal.raise_signal(signal.SIGTERM)
