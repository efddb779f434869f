"""Orders the use of a net's memory among threads and libraries."""

import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _core
from . import _shutdown

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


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

    @property
    def has_exports(self) -> bool:
        return bool(self._exports)

    def join(self, other: "Guard") -> None:
        """Becomes one with the guard of a net whose weights this one's net now shares."""
        if other._exports is not self._exports:
            other._exports.extend(self._exports)
        self.lock, self._exports = other.lock, other._exports

    def running(self, stop: _shutdown.Stop = None) -> "_Run":
        """Surrounds anything that may read or write the blobs. `stop` can cut it short."""
        return _Run(self, stop)

    def calling_back(
        self, function: Callable[_Arguments, _Result]
    ) -> Callable[_Arguments, _Result]:
        """Wraps a function that is called while the net is `running`, and may use GPU tensors."""

        def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
            for export in self._live_exports():
                export.after_pass()
            try:
                return function(*arguments, **keywords)
            finally:
                for export in self._exports:
                    export.before_pass()

        return call

    def before_view(self, blob: _core.Blob, diff: bool) -> None:
        """With `lock` held, makes a blob show what GPU tensors have written."""
        for export in self._exports:
            export.before_view(blob, diff)

    def view(self, blob: _core.Blob, diff: bool) -> NDArray[np.float32]:
        with self.lock:
            self.before_view(blob, diff)
            return blob.view(diff)

    def _live_exports(self) -> list[_core.ExportTracker]:
        return [export for export in self._exports if export.alive()]


class _Run:
    """Not a generator, which would cost as much as a small net's pass."""

    __slots__ = ("_call", "_guard", "_lock", "_stop")

    def __init__(self, guard: Guard, stop: _shutdown.Stop) -> None:
        self._guard, self._lock, self._stop = guard, guard.lock, stop

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            if exports := self._guard._exports:
                for export in exports:
                    export.before_pass()
                exports[:] = self._guard._live_exports()
            self._call = _shutdown.enter(self._stop)
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            _shutdown.leave(self._call)
            for export in self._guard._exports:
                if export.alive():
                    export.after_pass()
        finally:
            self._lock.release()
