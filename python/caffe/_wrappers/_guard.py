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
        self._exports: list[_core.ExportTracker] = []

    def track(self, export: _core.ExportTracker) -> None:
        """Keeps a GPU tensor that another library holds up to date across the passes to come."""
        self._exports[:] = [*self._live_exports(), export]

    def join(self, other: "Guard") -> None:
        """Becomes one with the guard of a net whose weights this one's net now shares."""
        if other._exports is not self._exports:
            other._exports.extend(self._exports)
        self.lock, self._exports = other.lock, other._exports

    @contextmanager
    def running(self, stop: _shutdown.Stop = None) -> Iterator[None]:
        """Surrounds anything that may read or write the blobs. `stop` can cut it short."""
        with self.lock:
            for export in self._exports:
                export.before_pass()
            self._exports[:] = self._live_exports()
            call = _shutdown.enter(stop)
            try:
                yield
            finally:
                _shutdown.leave(call)
                for export in self._live_exports():
                    export.after_pass()

    def calling_back(self, function: Callable[[], object]) -> Callable[[], None]:
        """Wraps a function that is called while the net is `running`, and may use GPU tensors."""

        def call() -> None:
            for export in self._live_exports():
                export.after_pass()
            try:
                function()
            finally:
                for export in self._exports:
                    export.before_pass()

        return call

    @contextmanager
    def viewing(self, blob: _core.Blob, diff: bool) -> Iterator[None]:
        """Surrounds the making of a view, which must show what GPU tensors have written."""
        with self.lock:
            for export in self._exports:
                export.before_view(blob, diff)
            yield

    def _live_exports(self) -> list[_core.ExportTracker]:
        return [export for export in self._exports if export.alive()]
