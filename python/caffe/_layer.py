"""Layers as Python sees them, and the functions through which the library calls Python layers."""

import enum
import traceback
from collections.abc import Sequence
from types import TracebackType

from . import _core
from ._layer_modules import find_class
from ._wrappers._blob import Blob, BlobVec
from ._wrappers._guard import Guard
from .proto import caffe_pb2


class Phase(enum.IntEnum):
    """Prints as its name, which the layers of Faster R-CNN's fork look up."""

    TRAIN = caffe_pb2.TRAIN
    TEST = caffe_pb2.TEST

    def __str__(self) -> str:
        return self.name


class Layer:
    """A layer of a net, and the base class of layers written in Python.

    A prototxt names a subclass with `type: "Python" python_param { module: "m" layer: "C" }`.

    Attributes:
        param_str: The text of `python_param.param_str`. It is set before `setup`.
        phase: Equals caffe.TRAIN or caffe.TEST, and prints as that name. It is set before `setup`.
    """

    param_str: str
    param_str_: str
    phase: int
    _caffe_handle: _core.Layer

    def __init__(self, param: caffe_pb2.LayerParameter | None = None) -> None:
        """The net passes the layer's LayerParameter."""

    @property
    def type(self) -> str:
        """The type, as in the prototxt."""
        return self._caffe_handle.type()

    @property
    def blobs(self) -> BlobVec:
        """The learnable parameters; `blobs.add_blob(*shape)` adds one."""
        return BlobVec(self._caffe_handle, Guard())

    def setup(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Called once: checks the blobs, reads `param_str` and adds parameters."""

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Called after `setup` and before every `forward`: gives the tops their shapes."""

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Writes the data of the tops."""
        raise NotImplementedError(f"the Python layer {type(self).__name__} has no forward method")

    def backward(
        self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]
    ) -> None:
        """Writes the diffs of the bottoms that `propagate_down` marks; adds to those of `blobs`."""
        if any(propagate_down) or self.blobs:
            raise NotImplementedError(
                f"the net needs gradients from the Python layer {type(self).__name__}, "
                "which has no backward method"
            )

    def save_solver_state(self) -> bytes | None:
        """What a snapshot is to keep of this layer, such as its place in its data."""
        return None

    def restore_solver_state(self, state: bytes) -> None:
        """Called after `setup` when a solver resumes, with what `save_solver_state` returned."""


class _BuiltInLayer(Layer):
    def __init__(self, handle: _core.Layer, guard: Guard) -> None:
        self._caffe_handle, self._guard = handle, guard

    def __repr__(self) -> str:
        return f"<caffe.Layer {self.type}>"

    @property
    def blobs(self) -> BlobVec:
        return BlobVec(self._caffe_handle, self._guard)

    def setup(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        with self._guard.running():
            self._caffe_handle.setup([b._handle for b in bottom], [t._handle for t in top])

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        with self._guard.running():
            self._caffe_handle.reshape([b._handle for b in bottom], [t._handle for t in top])

    def forward(self, *_: object) -> None:
        raise TypeError("run a built-in layer through its net: forward(start=name, end=name)")

    def backward(self, *_: object) -> None:
        raise TypeError("run a built-in layer through its net: backward(start=name, end=name)")


def wrap_layer(handle: _core.Layer, guard: Guard) -> Layer:
    """A Python layer is the instance of its own class."""
    instance = handle.instance()
    return _BuiltInLayer(handle, guard) if instance is None else instance


def instantiate(serialized: bytes, handle: _core.Layer) -> Layer:
    """Makes the instance that a LayerParameter's `python_param` names."""
    param = caffe_pb2.LayerParameter.FromString(serialized)
    named = param.python_param
    layer: Layer = find_class(named.module, named.layer, Layer, param.name)(param)
    layer._caffe_handle = handle
    layer.param_str = layer.param_str_ = named.param_str
    layer.phase = Phase(param.phase)
    return layer


def save_state(layer: Layer) -> bytes | None:
    """Calls the layer's `save_solver_state`, and checks the result."""
    state: object = layer.save_solver_state()
    if state is None or isinstance(state, bytes):
        return state
    raise TypeError(
        f"{type(layer).__name__}.save_solver_state must return bytes or None, "
        f"not a {type(state).__name__}"
    )


def wrap_blobs(handles: list[_core.Blob]) -> list[Blob]:
    """A layer's bottoms or tops. They skip the net's lock, so the layer's threads can use them."""
    guard = Guard()
    return [Blob(handle, guard) for handle in handles]


def describe_failure(error: BaseException, trace: TracebackType | None) -> bytes:
    """What a program that is not Python says of an exception in a layer."""
    text = "".join(traceback.format_exception(type(error), error, trace))
    return f"Python raised an exception\n{text.rstrip()}".encode(errors="backslashreplace")
