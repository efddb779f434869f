"""Blobs: the arrays that flow through a net, and its weights."""

import operator
from collections.abc import Iterable
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _core
from ._dlpack import DLPackSource
from ._guard import Guard
from ._int_vec import IntVec

Array: TypeAlias = NDArray[np.float32]
Sizes: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def as_shape(dims: tuple[Any, ...]) -> list[int]:
    """The shape meant by the arguments `2, 3` or `(2, 3)`."""
    sizes = dims[0] if len(dims) == 1 and np.ndim(dims[0]) == 1 else dims
    try:
        shape = [operator.index(size) for size in sizes]
    except TypeError:
        raise TypeError(f"the shape {tuple(sizes)} must consist of integers") from None
    if any(abs(size) >= 2**31 for size in shape):
        raise ValueError(f"the shape {tuple(shape)} is too large: a size must be below 2**31")
    return shape


class Blob:
    """An array of values, `data`, and one of their gradients, `diff`. Nets make them."""

    def __init__(self, handle: _core.Blob, guard: Guard) -> None:
        self._handle, self._guard = handle, guard

    def __repr__(self) -> str:
        return f"<caffe.Blob {self.shape}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """`np.asarray(blob)` is `blob.data`."""
        return self.data.astype(np.float32 if dtype is None else dtype, copy=bool(copy))

    @property
    def data(self) -> Array:
        """The values, as a writable view: assign to `blob.data[...]`.

        The view keeps its memory alive. In CPU mode it follows every pass, until the blob grows;
        in GPU mode, ask again after each pass.
        """
        return self._guard.view(self._handle, False)

    @property
    def diff(self) -> Array:
        """The gradients, as a view like `data`."""
        return self._guard.view(self._handle, True)

    @property
    def shape(self) -> IntVec:
        """The size of each axis."""
        with self._guard.lock:
            return IntVec(self._handle.shape())

    @property
    def count(self) -> int:
        """The number of elements."""
        return self._handle.count()

    @property
    def num(self) -> int:
        """The size of axis 0. This and the next three are 1 where there is no such axis."""
        return self._handle.legacy_shape(0)

    @property
    def channels(self) -> int:
        """The size of axis 1."""
        return self._handle.legacy_shape(1)

    @property
    def height(self) -> int:
        """The size of axis 2."""
        return self._handle.legacy_shape(2)

    @property
    def width(self) -> int:
        """The size of axis 3."""
        return self._handle.legacy_shape(3)

    def reshape(self, *dims: Sizes) -> None:
        """Takes a new shape, given as `2, 3` or `(2, 3)`. A blob that grows starts as zeros."""
        shape = as_shape(dims)
        with self._guard.lock:
            self._handle.reshape(shape)

    def dlpack(
        self, which: Literal["data", "diff"] = "data", device: Literal["cpu", "gpu"] | None = None
    ) -> DLPackSource:
        """Offers the data or the diff to another library's `from_dlpack`, without a copy.

        The default device is that of the current mode. The blob itself offers its data there.
        """
        if which not in ("data", "diff"):
            raise ValueError(f'which is {which!r}; use "data" or "diff"')
        if device not in (None, "cpu", "gpu"):
            raise ValueError(f'device is {device!r}; use "cpu" or "gpu"')
        gpu = _core.gpu_mode() if device is None else device == "gpu"
        return DLPackSource(self._handle, self._guard, which == "diff", gpu)

    def __dlpack__(self, **request: Any) -> Any:
        return self.dlpack().__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.dlpack().__dlpack_device__()

    def _assign(self, values: NDArray[Any], diff: bool = False) -> None:
        """Overwrites the data or the diff with an array of its shape."""
        with self._guard.running():
            if self._handle.assign(diff, values):
                return
        self._guard.view(self._handle, diff)[...] = values

    @property
    def _gpu_data_ptr(self) -> int:
        with self._guard.lock:
            self._guard.before_view(self._handle, False)
            return self._handle.gpu_address(False)

    @property
    def _gpu_diff_ptr(self) -> int:
        with self._guard.lock:
            self._guard.before_view(self._handle, True)
            return self._handle.gpu_address(True)


class BlobVec(list[Blob]):
    """The parameters of a layer."""

    def __init__(self, layer: _core.Layer, guard: Guard) -> None:
        super().__init__(Blob(handle, guard) for handle in layer.blobs())
        self._layer, self._guard = layer, guard

    def add_blob(self, *dims: Sizes) -> None:
        """Gives the layer one more parameter, of zeros. Python layers do so in `setup`."""
        self.append(Blob(self._layer.add_blob(as_shape(dims)), self._guard))
