"""Orders the use of a net's memory among threads and libraries."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .. import _core
from . import _shutdown


class Guard:
    """Shared by a net and its blobs, and by a solver and its nets.

    The GIL is released while a net runs, so `lock` is what keeps a second thread out.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._loans: list[_core.LoanWatcher] = []

    def watch(self, loan: _core.LoanWatcher) -> None:
        """Keeps a GPU tensor that another library holds true across the passes to come."""
        self._loans[:] = [*self._live_loans(), loan]

    def join(self, other: "Guard") -> None:
        """Becomes one with the guard of a net whose weights this one's net now shares."""
        if other._loans is not self._loans:
            other._loans.extend(self._loans)
        self.lock, self._loans = other.lock, other._loans

    @contextmanager
    def running(self, stop: _shutdown.Stop = None) -> Iterator[None]:
        """Surrounds anything that may read or write the blobs. `stop` can cut it short."""
        with self.lock:
            for loan in self._loans:
                loan.before_pass()
            self._loans[:] = self._live_loans()
            call = _shutdown.enter(stop)
            try:
                yield
            finally:
                _shutdown.leave(call)
                for loan in self._live_loans():
                    loan.after_pass()

    def calling_back(self, function: Callable[[], object]) -> Callable[[], None]:
        """Wraps a function that is called while the net is `running`, and may use GPU tensors."""

        def call() -> None:
            for loan in self._live_loans():
                loan.after_pass()
            try:
                function()
            finally:
                for loan in self._loans:
                    loan.before_pass()

        return call

    @contextmanager
    def viewing(self, blob: _core.Blob, diff: bool) -> Iterator[None]:
        """Surrounds the making of a view, which must show what GPU tensors have written."""
        with self.lock:
            for loan in self._loans:
                loan.before_view(blob, diff)
            yield

    def _live_loans(self) -> list[_core.LoanWatcher]:
        return [loan for loan in self._loans if loan.alive()]
