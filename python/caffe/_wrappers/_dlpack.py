"""Both sides of the DLPack protocol."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ._guard import Guard

_CPU, _CUDA = 1, 2
# A consumer that names one of these needs no event: it asks for no ordering, or uses our stream.
_NO_ORDERING, _DEFAULT_STREAM = -1, 1


def to_numpy(values: Any) -> NDArray[Any]:
    """An array of anything that NumPy takes, or of another library's tensor on any device."""
    if isinstance(values, np.ndarray) or not hasattr(values, "__dlpack__"):
        return np.asarray(values)
    if values.__dlpack_device__()[0] == _CUDA:
        return np.from_dlpack(values, device="cpu")
    return np.asarray(values) if hasattr(values, "__array__") else np.from_dlpack(values)


class DLPackSource:
    """A blob's data or diff, for the `from_dlpack` of NumPy, PyTorch, CuPy or JAX."""

    def __init__(self, blob: _core.Blob, guard: Guard, diff: bool, gpu: bool) -> None:
        self._blob, self._guard, self._diff, self._gpu = blob, guard, diff, gpu

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device(self._gpu)

    def _device(self, gpu: bool) -> tuple[int, int]:
        with self._guard.lock:
            return (_CUDA, _core.gpu_of_export(self._blob, self._diff)) if gpu else (_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        gpu = self._gpu
        if dl_device is not None:
            gpu = dl_device[0] == _CUDA
            if tuple(dl_device) != self._device(gpu):
                raise BufferError(f"a blob is on the CPU or its own GPU, not on {dl_device}")
        if copy:
            raise BufferError("a blob is exported without a copy; copy the tensor that you get")
        with self._guard.lock:
            self._guard.before_view(self._blob, self._diff)
            if not gpu:
                request = {"max_version": max_version} if max_version else {}
                return self._blob.view(self._diff).__dlpack__(**request)  # type: ignore[arg-type]
            waiting = 0 if stream is None or stream in (_NO_ORDERING, _DEFAULT_STREAM) else stream
            capsule, tracker = _core.export_dlpack(self._blob, self._diff, waiting)
            self._guard.track(tracker)
        return capsule
