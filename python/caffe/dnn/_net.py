"""A net that is built once its inputs are known, and whose results go by its layers' names."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike, NDArray

from .. import _core, _definitions
from .._errors import Error, FileError
from .._sources import read_net
from .._wrappers import _net
from .._wrappers._blob import Array
from ..proto.caffe_pb2 import TEST, LayerParameter, NetParameter
from ._images import by_channel

DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16 = 6, 7


class Layer:
    """One of a net's layers. Assign to `blobs` to replace its weights."""

    def __init__(self, net: "Net", definition: LayerParameter) -> None:
        self._net, self.name, self.type = net, definition.name, definition.type

    @property
    def blobs(self) -> tuple[Array, ...]:
        return tuple(blob.data.copy() for blob in self._net._built().params.get(self.name, ()))

    @blobs.setter
    def blobs(self, arrays: Sequence[ArrayLike]) -> None:
        self._net._replaced[self.name] = [np.array(array, np.float32) for array in arrays]
        self._net._net = None


class Net:
    """Layers are numbered from 1, without the inputs."""

    def __init__(self, definition: NetParameter, weights: NetParameter | None = None) -> None:
        definition = _definitions.for_inference(definition)
        sources = [layer for layer in definition.layer if layer.type == "Input"]
        self._inputs = {
            top: tuple(shapes[index % len(shapes)].dim)
            if (shapes := layer.input_param.shape)
            else ()
            for layer in sources
            for index, top in enumerate(layer.top)
        }
        layers = [layer for layer in definition.layer if layer.type != "Input"]
        # An `input` without a shape leaves no layer, only bottoms that nothing writes.
        written = set(self._inputs)
        for layer in layers:
            self._inputs.update((name, ()) for name in layer.bottom if name not in written)
            written.update(layer.top)
        self._last_writers = {top: i for i, layer in enumerate(layers) for top in layer.top}
        whole = NetParameter(layer=[LayerParameter(type="Input", top=self._inputs), *layers])
        self._layers = list(_definitions.without_in_place(whole).layer[1:])
        self._weights, self._target = weights, 0
        self._fed: dict[str, Array] = {}
        self._replaced: dict[str, list[Array]] = {}
        self._net: _net.Net | None = None
        self._nanoseconds = 0

    def empty(self) -> bool:
        return not self._layers

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers)

    def getLayerId(self, layer: str) -> int:
        """-1 if there is none."""
        names = self.getLayerNames()
        return names.index(layer) + 1 if layer in names else -1

    def getLayer(self, layerId: int | str) -> Layer:
        number = self.getLayerId(layerId) if isinstance(layerId, str) else int(layerId)
        if not 1 <= number <= len(self._layers):
            raise Error(f"the net has no layer {layerId!r}")
        return Layer(self, self._layers[number - 1])

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        read = {name for layer in self._layers for name in layer.bottom}
        ends = [i for i, x in enumerate(self._layers, 1) if x.top and read.isdisjoint(x.top)]
        return np.array(ends, np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[number - 1].name for number in self.getUnconnectedOutLayers())

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last pass in nanoseconds, OpenCV's ticks. Layers are fused, so they get 0."""
        return self._nanoseconds, np.zeros(len(self._layers))

    def setPreferableBackend(self, backendId: int) -> None:
        """The target alone decides."""

    def setPreferableTarget(self, targetId: int) -> None:
        """CUDA's targets choose the GPU if there is one, and all others the CPU."""
        self._target = targetId

    def setInput(
        self,
        blob: ArrayLike,
        name: str = "",
        scalefactor: float = 1.0,
        mean: ArrayLike | None = None,
    ) -> None:
        """Of any shape that the layers allow. Without a name it is the first input."""
        name = name or next(iter(self._inputs), "")
        if name not in self._inputs:
            raise Error(f'the net has no input "{name}"; it has {", ".join(self._inputs)}')
        values = np.asarray(blob, np.float32)
        if np.any(mean):
            values = values - by_channel(mean, values.shape[1])
        # The product is also a copy, as the caller may reuse the array.
        self._fed[name] = values * np.float32(scalefactor)

    @overload
    def forward(self, outputName: str = "") -> Array: ...
    @overload
    def forward(self, outputName: list[str] | tuple[str, ...]) -> tuple[Array, ...]: ...

    def forward(self, outputName: str | Sequence[str] = "") -> Array | tuple[Array, ...]:
        """A copy of the result of each layer or blob that is named; by default the last layer's."""
        if missing := [name for name in self._inputs if name not in self._fed]:
            raise Error(f'call setInput for "{missing[0]}" before forward')
        wanted = list(map(self._find, [outputName] if isinstance(outputName, str) else outputName))
        with self._on_device():
            net = self._built()
            net.pin(*(top for _, top in wanted))
            start = time.perf_counter_ns()
            net(**self._fed)
            self._nanoseconds = time.perf_counter_ns() - start
            results = [self._as_opencv_gives(x, net.blobs[top].data) for x, top in wanted]
        return results[0] if isinstance(outputName, str) else tuple(results)

    def _find(self, name: str) -> tuple[LayerParameter, str]:
        if not name or self.getLayerId(name) > 0:
            layer = self._layers[self.getLayerId(name) - 1 if name else -1]
            return layer, (layer.top or layer.bottom)[0]
        if name not in self._last_writers:
            raise Error(f'the net has no layer or blob named "{name}"')
        return self._layers[self._last_writers[name]], name

    def _as_opencv_gives(self, layer: LayerParameter, values: Array) -> Array:
        if layer.type != "DetectionOutput":
            return values.copy()
        # By image and then by score, and with rows of zeros up to `keep_top_k` for each image.
        image, label, score = values[0, 0, :, :3].T
        order = np.lexsort((-score, image))
        found = values[:, :, order[label[order] >= 0]]
        images = self._built().blobs[layer.bottom[0]].shape[0]
        room = images * layer.detection_output_param.keep_top_k - found.shape[2]
        return np.pad(found, ((0, 0), (0, 0), (0, max(room, 0)), (0, 0)))

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        cuda = self._target in (DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16) and _core.gpu_count() > 0
        modes, before = (_core.set_mode_cpu, _core.set_mode_gpu), _core.gpu_mode()
        modes[cuda]()
        try:
            halves = cuda and self._target == DNN_TARGET_CUDA_FP16
            self._built().set_precision("fp16" if halves else "fp32")
            yield
        finally:
            modes[before]()

    def _built(self) -> _net.Net:
        if self._net is not None:
            return self._net
        source = LayerParameter(name="_input", type="Input", top=self._inputs)
        for name, declared in self._inputs.items():
            if name not in self._fed and not declared:
                raise Error(f'the input "{name}" has no shape; call setInput first')
            source.input_param.shape.add(
                dim=self._fed[name].shape if name in self._fed else declared
            )
        with _core.QuietLog():
            net = _net.Net(NetParameter(layer=[source, *self._layers]), TEST, weights=self._weights)
        for name, arrays in self._replaced.items():
            blobs = net.params.get(name, ())
            if len(arrays) > len(blobs) or any(
                x.size != y.count for x, y in zip(arrays, blobs, strict=False)
            ):
                raise Error(
                    f'the blobs of "{name}" need the shapes {[tuple(x.shape) for x in blobs]}'
                )
            for blob, array in zip(blobs, arrays, strict=False):
                blob.data[...] = array.reshape(blob.data.shape)
        net.set_lean()
        self._net = net
        return net


def _is_buffer(source: object) -> bool:
    return not isinstance(source, str | os.PathLike)


def readNetFromCaffe(prototxt: Any, caffeModel: Any = "") -> Net:
    """Each is a path, or the file's contents as bytes or an array."""
    definition = read_net(
        bytes(prototxt).decode() + "\n" if _is_buffer(prototxt) else Path(prototxt)
    )
    name = "the caffemodel in memory" if _is_buffer(caffeModel) else caffeModel
    if not name:
        return Net(definition)
    contents = bytes(caffeModel) if _is_buffer(caffeModel) else Path(caffeModel).read_bytes()
    try:
        return Net(definition, NetParameter.FromString(contents))
    except DecodeError:
        raise FileError(f"{name} is not a caffemodel, or it is damaged") from None


def readNet(model: Any, config: Any = "", framework: str = "") -> Net:
    """A .caffemodel and a .prototxt, in either order."""
    files = {Path(file).suffix: file for file in (model, config) if file}
    if framework.lower() == "caffe" and ".prototxt" not in files:
        return readNetFromCaffe(config, model)
    if ".prototxt" not in files:
        raise Error(f"neither {model} nor {config} is a .prototxt; only Caffe's models are read")
    return readNetFromCaffe(files.pop(".prototxt"), *files.values())
