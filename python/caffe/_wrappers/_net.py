"""Nets."""

import operator
import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike

from .. import _core
from .._layer import Layer, wrap_layer
from .._sources import Path, Source, is_path, resolve
from ..proto import caffe_pb2
from . import _batches, _display, _feeding, _pickling
from ._blob import Array, Blob, BlobVec
from ._guard import Guard
from ._int_vec import IntVec
from ._nccl import NCCL

Hook = Callable[[int], object]


def _copies(views: Mapping[str, Array]) -> dict[str, Array]:
    return {name: view.copy() for name, view in views.items()}


def weak_callback(function: Callable[..., object], keeper: list[object]) -> Any:
    """A callback for C++ that lives as long as `keeper`.

    The garbage collector cannot see into C++, so a callback held there that refers to its own net
    would keep that net for ever.
    """

    def call(*arguments: object) -> None:
        function(*arguments)

    keeper.append(call)
    return weakref.proxy(call)


class Net:
    """Layers joined by named blobs.

    Args:
        network_file: A prototxt's path or text, a NetParameter or a dict of one, or a NetSpec.
            A model's folder or a name in the zoo brings its weights, and needs no phase.
        phase: caffe.TRAIN or caffe.TEST.
        level: With `stages` and `phase`, chooses among layers that have `include` or `exclude`.
        weights: A .caffemodel or HDF5 file, or a NetParameter, to copy weights from.

    BVLC Caffe's other order `Net(model, weights, phase)` works too.

    Attributes:
        blobs: Every blob by name, in the order in which the layers write them.
        params: The parameters of each layer that has any, by the layer's name.
        layers: The layers in order, with the Split layers that the net inserts.
        layer_dict: The same, by name.
        inputs: The names of the tops of Input layers.
        outputs: The names of the blobs that no layer reads, sorted.
        bottom_names: The names of each layer's bottoms, by the layer's name; `top_names` likewise.
        blob_loss_weights: Each blob's weight in the loss, by name.
    """

    __module__ = "caffe"  # The name that pickles hold.

    @overload
    def __init__(
        self,
        network_file: Source,
        phase: SupportsIndex | None = None,
        level: SupportsIndex = 0,
        stages: Iterable[str] | None = None,
        weights: Path | caffe_pb2.NetParameter | None = None,
    ) -> None: ...
    @overload
    def __init__(self, network_file: Source, weights: Path, phase: SupportsIndex, /) -> None: ...

    def __init__(
        self,
        network_file: Source,
        phase: Any = None,
        level: Any = None,
        stages: Any = None,
        weights: Any = None,
    ) -> None:
        if is_path(phase):
            weights, phase, level = phase, level, None
        kind, definition = resolve(network_file, "NetParameter")
        if kind == "file" and not os.path.isfile(definition):
            from .. import _trained  # It builds nets itself.

            if folder := _trained.model_folder(os.fsdecode(definition)):
                phase = caffe_pb2.TEST if phase is None else phase
                definition = bytes(_trained.net_in(folder, phase))
                if weights is None:
                    weights = _trained.weights_beside(_trained.net_in(folder, caffe_pb2.TEST))
        if phase is None:
            raise TypeError("a Net needs a phase: caffe.TRAIN or caffe.TEST")
        if operator.index(phase) not in (caffe_pb2.TRAIN, caffe_pb2.TEST):
            raise ValueError(f"the phase is {phase}; use caffe.TRAIN or caffe.TEST")
        if stages is not None:
            stages = [stages] if isinstance(stages, str) else list(stages)
        level = 0 if level is None else operator.index(level)
        guard = Guard()
        with guard.running(), _display.without_setup_log():
            handle = _core.Net(kind, definition, operator.index(phase), level, stages or [])
        self._attach(handle, guard)
        if weights is not None:
            self.copy_from(weights)

    @classmethod
    def _of(cls, handle: _core.Net, guard: Guard) -> "Net":
        net = cls.__new__(cls)
        net._attach(handle, guard)
        return net

    def _attach(self, handle: _core.Net, guard: Guard) -> None:
        others = set(vars(self))
        self._caffe_handle, self._caffe_guard = handle, guard
        self._caffe_settings: dict[str, Any] = {}
        self._caffe_hooks: list[object] = []
        self._caffe_fed: tuple[Array, Array] | None = None

        self._layer_names = handle.layer_names()
        self._blob_names = names = handle.blob_names()
        self._blobs = [Blob(blob, guard) for blob in handle.blobs()]
        self._blob_loss_weights = handle.loss_weights()
        self._inputs, self._outputs = IntVec(handle.inputs()), IntVec(handle.outputs())

        self.layers = [wrap_layer(layer, guard) for layer in handle.layers()]
        self.layer_dict: OrderedDict[str, Layer] = OrderedDict(
            zip(self._layer_names, self.layers, strict=True)
        )
        self.blobs = OrderedDict(zip(names, self._blobs, strict=True))
        self.blob_loss_weights = OrderedDict(zip(names, self._blob_loss_weights, strict=True))
        self.inputs = [names[index] for index in self._inputs]
        self.outputs = [names[index] for index in self._outputs]
        self.params: OrderedDict[str, BlobVec] = OrderedDict()
        self.bottom_names: OrderedDict[str, list[str]] = OrderedDict()
        self.top_names: OrderedDict[str, list[str]] = OrderedDict()
        for index, (name, layer) in enumerate(zip(self._layer_names, handle.layers(), strict=True)):
            if parameters := BlobVec(layer, guard):
                self.params[name] = parameters
            self.bottom_names[name] = [names[blob] for blob in handle.bottom_ids(index)]
            self.top_names[name] = [names[blob] for blob in handle.top_ids(index)]

        self._caffe_attached = {*vars(self), "_caffe_attached"} - others

    def __repr__(self) -> str:
        if "_caffe_attached" not in vars(self):
            return super().__repr__()
        return f"<{type(self).__name__} {_display.net_summary(self)}>"

    def _repr_html_(self) -> str:
        return _display.net_table(self, repr(self)[1:-1])

    def __getstate__(self) -> dict[str, Any]:
        with self._caffe_guard.lock:
            return _pickling.state_of(self)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        definition = caffe_pb2.NetParameter.FromString(state["definition"])
        Net.__init__(self, definition, definition.state.phase, definition.state.level)
        _pickling.restore(self, state)

    # Running.

    def __call__(self, *arrays: ArrayLike, **named: ArrayLike) -> Array | dict[str, Array]:
        """Reshapes the inputs to these arrays, given in order or by name, and runs forward.

        Returns:
            A copy of the output, or with several outputs a dict of them. So unlike `forward`, it
            is safe from several threads, which take turns.
        """
        given = dict(zip(self.inputs, arrays, strict=False), **named)
        if len(given) != len(arrays) + len(named):
            raise ValueError(f"got too many arrays; the inputs are {self.inputs}")
        results = self._forward_arrays(given, copy=True)
        if results is None:
            batch = _feeding.by_name(given, self.inputs) if given else {}
            with self._caffe_guard.lock:
                _feeding.feed(self.blobs, batch)
                results = _copies(Net.forward(self))
        return results[self.outputs[0]] if len(results) == 1 else results

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: ArrayLike,
    ) -> dict[str, Array]:
        """Runs the layers from `start` to `end`, both included; by default all of them.

        Args:
            blobs: Further blobs to return.
            inputs: One batch for each of the net's inputs. Without any, they stay as they are.

        Returns:
            Views, which the next pass overwrites, of the net's outputs or of the tops of `end`.
        """
        is_whole = blobs is None and start is None and end is None
        if is_whole and (results := self._forward_arrays(inputs, copy=False)) is not None:
            return results
        first, last = self._layer_index(start, 0), self._layer_index(end, len(self.layers) - 1)
        wanted = self.outputs if end is None else self.top_names[end] + self._blob_called(end)
        if blobs is not None:
            wanted = wanted + self._known_blobs(blobs)
        with self._caffe_guard.lock:
            self._assign(inputs, self.inputs, "data")
            self._forward(first, last)
            return {name: self.blobs[name].data for name in wanted}

    def backward(
        self,
        diffs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **top_diffs: ArrayLike,
    ) -> dict[str, Array]:
        """Computes gradients, from the layer `start` down to `end`; by default through all.

        Those of blobs are overwritten; those of parameters add up until `clear_param_diffs`.

        Args:
            diffs: Further blobs whose gradients to return.
            top_diffs: A gradient for each of the net's outputs. Without any, they stay as they are.

        Returns:
            Views of the gradients of the net's inputs, or of the bottoms of `end`.
        """
        last, first = self._layer_index(start, len(self.layers) - 1), self._layer_index(end, 0)
        wanted = self.inputs if end is None else self.bottom_names[end] + self._blob_called(end)
        wanted = wanted + self._known_blobs(diffs)
        with self._caffe_guard.lock:
            self._assign(top_diffs, self.outputs, "diff")
            self._backward(last, first)
            return {name: self.blobs[name].diff for name in wanted}

    def forward_all(
        self, blobs: Iterable[str] | None = None, **inputs: ArrayLike
    ) -> dict[str, Array]:
        """Runs `forward` over any number of samples, a batch at a time, and returns copies.

        A blob without axes, such as a loss, gives one value for each batch.
        """
        wanted = self._known_blobs(blobs)
        results = []
        for batch in self._batch(inputs):
            result = None if wanted else self._forward_arrays(batch, copy=True)
            if result is None:
                with self._caffe_guard.lock:
                    result = _copies(self.forward(wanted, None, None, **batch))
            results.append(result)
        return _batches.join(results, inputs, self._batch_size(inputs))

    def forward_backward_all(
        self,
        blobs: Iterable[str] | None = None,
        diffs: Iterable[str] | None = None,
        **arrays: ArrayLike,
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Like `forward_all`, with a `backward` after each batch. Returns (data, gradients).

        Args:
            arrays: Data for the net's inputs and, optionally, gradients for its outputs.
        """
        wanted, wanted_diffs = self._known_blobs(blobs), self._known_blobs(diffs)
        size = self._batch_size(arrays)
        data, gradients = [], []
        for batch in self._batch(arrays):
            inputs = {name: batch.pop(name) for name in self.inputs if name in batch}
            with self._caffe_guard.lock:
                data.append(_copies(self.forward(wanted, None, None, **inputs)))
                gradients.append(_copies(self.backward(wanted_diffs, None, None, **batch)))
        return _batches.join(data, arrays, size), _batches.join(gradients, arrays, size)

    def reshape(self) -> None:
        """Passes changed input shapes on to every blob. `forward` does so too."""
        with self._caffe_guard.running():
            self._caffe_handle.reshape()

    def clear_param_diffs(self) -> None:
        """Sets the gradients of all parameters to zero."""
        with self._caffe_guard.running():
            self._caffe_handle.clear_param_diffs()

    def set_input_arrays(self, data: Array, labels: Array) -> None:
        """Makes the first layer, a MemoryData one, serve these arrays without copying them.

        Both are contiguous float32: `data` is N x C x H x W, with N a multiple of the batch size,
        and `labels` holds N values.
        """
        for name, array in (("data", data), ("labels", labels)):
            if not isinstance(array, np.ndarray) or array.dtype != np.float32:
                raise RuntimeError(f"{name} must be a NumPy array of float32")
            if not array.flags.c_contiguous:
                raise RuntimeError(f"{name} must be contiguous; see numpy.ascontiguousarray")
        if labels.size != len(data):
            raise RuntimeError(f"there are {len(data)} samples but {labels.size} labels")
        with self._caffe_guard.running():
            self._caffe_handle.feed(data.ctypes.data, labels.ctypes.data, list(data.shape))
            self._caffe_fed = data, labels

    _set_input_arrays = set_input_arrays

    # How it runs.

    def set_precision(self, name: "_core.Precision | None") -> None:
        """Overrides `caffe.precision()` for this net; None follows it again."""
        with self._caffe_guard.lock:
            self._caffe_handle.set_precision(name)
            self._caffe_settings["precision"] = name

    def set_lean(self, lean: bool = True) -> None:
        """Makes whole passes keep only inputs, outputs and pinned blobs.

        Reading another blob after such a pass raises an Error, in place of computing it on demand.
        """
        with self._caffe_guard.lock:
            self._caffe_handle.set_lean(lean)
            self._caffe_settings["lean"] = lean

    def pin(self, *blobs: str) -> None:
        """Makes passes write the data and diffs of these blobs, and never fuse them away."""
        with self._caffe_guard.lock:
            for name in self._known_blobs(blobs):
                self._caffe_handle.pin(name)
                self._caffe_settings.setdefault("pinned", set()).add(name)

    def set_reference(self, reference: bool = True) -> None:
        """Runs one layer at a time on the plain fp32 kernels: slow, but a reference."""
        with self._caffe_guard.lock:
            self._caffe_handle.set_reference(reference)
            self._caffe_settings["reference"] = reference

    def before_forward(self, hook: Hook) -> None:
        """Calls `hook(layer_index)` before each layer runs. With hooks, layers are not fused."""
        self._add_hook(hook, backward=False, after=False)

    def after_forward(self, hook: Hook) -> None:
        """Calls `hook(layer_index)` after each layer has run."""
        self._add_hook(hook, backward=False, after=True)

    def before_backward(self, hook: Hook) -> None:
        """Calls `hook(layer_index)` before each layer computes its gradients."""
        self._add_hook(hook, backward=True, after=False)

    def after_backward(self, hook: Hook | NCCL) -> None:
        """Calls `hook(layer_index)` after each layer has computed its gradients.

        An NCCL costs nothing here. It makes a `backward` outside the solver average its gradients.
        """
        if not isinstance(hook, NCCL):
            self._add_hook(hook, backward=True, after=True)
            return
        if hook._caffe_solver.net() is not self._caffe_handle:
            raise ValueError("an NCCL goes to the training net of the solver that it was made for")
        with self._caffe_guard.lock:
            hook._caffe_handle.add_to_net(self._caffe_handle)
            self._caffe_hooks.append(hook)

    # Weights.

    def copy_from(
        self, weights: Path | caffe_pb2.NetParameter, *, reinit_mismatched: bool = False
    ) -> None:
        """Loads the weights of the layers whose names match, from a file or a NetParameter.

        Args:
            reinit_mismatched: A layer that is stored in another shape is no error, and keeps its
                values. In a new net, those come from its fillers.
        """
        with self._caffe_guard.running():
            if is_path(weights):
                self._caffe_handle.copy_from_file(os.fsencode(weights), reinit_mismatched)
            else:
                message = resolve(weights, "NetParameter")[1]
                self._caffe_handle.copy_from_message(message, reinit_mismatched)

    def load_hdf5(self, path: Path) -> None:
        """Loads the weights of the layers whose names match from an HDF5 file."""
        with self._caffe_guard.running():
            self._caffe_handle.load_hdf5(os.fsencode(path))

    def share_with(self, owner: "Net") -> None:
        """Uses the memory of `owner`'s weights, for the layers whose names match, from now on."""
        with self._caffe_guard.running(), owner._caffe_guard.running():
            self._caffe_handle.share_with(owner._caffe_handle)
        self._caffe_guard.join(owner._caffe_guard)

    def save(self, path: Path) -> None:
        """Writes the net and its weights as a .caffemodel."""
        with self._caffe_guard.running():
            self._caffe_handle.save(os.fsencode(path))

    def save_hdf5(self, path: Path) -> None:
        """Writes the weights as an HDF5 file."""
        with self._caffe_guard.running():
            self._caffe_handle.save_hdf5(os.fsencode(path))

    # BVLC Caffe has these underscored methods too, and scripts call them.

    def _forward(self, first: SupportsIndex, last: SupportsIndex) -> float:
        with self._caffe_guard.running():
            return self._caffe_handle.forward(operator.index(first), operator.index(last))

    def _forward_arrays(self, arrays: dict[str, Any], copy: bool) -> dict[str, Array] | None:
        """Runs all layers, if the arrays need no conversion and no other library holds a blob."""
        if self._caffe_guard.has_exports:
            return None
        with self._caffe_guard.running():
            return _core.forward_arrays(self._caffe_handle, arrays, self.outputs, copy)

    def _backward(self, last: SupportsIndex, first: SupportsIndex) -> None:
        with self._caffe_guard.running():
            self._caffe_handle.backward(operator.index(last), operator.index(first))

    def _bottom_ids(self, layer: int) -> IntVec:
        return IntVec(self._caffe_handle.bottom_ids(range(len(self.layers))[layer]))

    def _top_ids(self, layer: int) -> IntVec:
        return IntVec(self._caffe_handle.top_ids(range(len(self.layers))[layer]))

    def _batch(self, blobs: Mapping[str, ArrayLike]) -> Iterator[dict[str, Array]]:
        return _batches.split(blobs, self._batch_size(blobs))

    # Helpers.

    def _definition(self) -> caffe_pb2.NetParameter:
        return caffe_pb2.NetParameter.FromString(self._caffe_handle.definition())

    def _batch_size(self, arrays: Mapping[str, ArrayLike]) -> int:
        if not arrays:
            raise ValueError(f"give samples for the net's inputs: {', '.join(self.inputs)}")
        return self.blobs[self._known_blobs(arrays)[0]].shape[0]

    def _add_hook(self, hook: Hook, backward: bool, after: bool) -> None:
        if not callable(hook):
            raise TypeError(f"a hook must be callable, which a {type(hook).__name__} is not")
        with self._caffe_guard.lock:
            self._caffe_hooks.append(
                self._caffe_handle.add_hook(weak_callback(hook, self._caffe_hooks), backward, after)
            )

    def _layer_index(self, name: str | None, default: int) -> int:
        if name is None:
            return default
        if name not in self.layer_dict:
            raise ValueError(f"the net has no layer named {name!r}")
        return self._layer_names.index(name)

    def _blob_called(self, name: str) -> list[str]:
        return [name] if name in self.blobs else []

    def _known_blobs(self, names: Iterable[str] | None) -> list[str]:
        listed = [names] if isinstance(names, str) else list(() if names is None else names)
        for name in listed:
            if name not in self.blobs:
                raise KeyError(f"the net has no blob named {name!r}")
        return listed

    def _assign(self, given: Mapping[str, ArrayLike], needed: Sequence[str], side: str) -> None:
        """Copies arrays into the data or diff of blobs: all of them, or on an error none."""
        if not given:
            return
        if given.keys() != set(needed):
            role = "inputs" if side == "data" else "outputs"
            raise ValueError(f"got arrays for {sorted(given)}, but the {role} are {sorted(needed)}")
        fitted = {
            name: _batches.fit(name, values, tuple(self.blobs[name]._handle.shape()))
            for name, values in given.items()
        }
        for name, values in fitted.items():
            self.blobs[name]._assign(values, diff=side == "diff")
