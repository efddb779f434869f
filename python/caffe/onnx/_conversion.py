"""The result of an export or an import, and how far its two sides agree."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._errors import Error
from .._files import require_replaceable, write_whole
from .._optional import need
from .._sources import Path
from .._wrappers._net import Net
from ..proto import caffe_pb2

# Runtimes approximate functions such as the sigmoid to an absolute error, not to a relative one.
_LEAST_SCALE = 1e-3


class ConversionError(Error):
    """A layer or an op has no counterpart on the other side, or the result cannot be used."""


class ConversionWarning(UserWarning):
    """The result is right, but less than was asked for: its batch size is fixed, say."""


@dataclasses.dataclass(frozen=True)
class Conversion:
    """One net in both forms.

    Attributes:
        definition: The deploy net, without weights. Its `str` is the prototxt.
        net: That net in the TEST phase, with the weights.
        model: The ONNX model. Its inputs have the names of the net's.
        outputs: The net's blob for each of the model's outputs. They have the same names, but for
            an output that is also an input.
        reader: The preprocessing that the model holds as nodes, if any. Its input is then pictures.
    """

    definition: caffe_pb2.NetParameter
    net: Net
    model: onnx.ModelProto
    outputs: list[str]
    reader: caffe_pb2.LayerParameter | None = None

    def save_onnx(self, path: Path) -> None:
        require_replaceable(path, "an ONNX model", _is_onnx)
        write_whole(path, self._serialized())

    def save_caffe(self, prototxt: Path, weights: Path) -> None:
        self.net.save(weights)
        write_whole(prototxt, text_format.MessageToString(self.definition, as_utf8=True).encode())

    def input_shapes(self, batch: int | None = None) -> dict[str, tuple[int, ...]]:
        """The net's own, or with `batch` wherever the ONNX model leaves the batch size free."""
        shapes = {name: list(self.net.blobs[name].shape) for name in self.net.inputs}
        for value in self.model.graph.input:
            sizes = value.type.tensor_type.shape.dim
            for axis, size in enumerate(sizes):
                if batch and size.dim_value < 1 and (axis == 0 or size.dim_param == "batch"):
                    shapes[value.name][axis] = batch
        if self.reader is not None:
            shapes = {name: [n, h + h // 3, w + w // 2, c] for name, (n, c, h, w) in shapes.items()}
        return {name: tuple(shape) for name, shape in shapes.items()}

    def differences(
        self, inputs: Mapping[str, ArrayLike] | None = None, batch: int | None = None
    ) -> dict[str, float]:
        """Runs the net here, in fp32, and the model in ONNX Runtime.

        Args:
            inputs: An array for each input. The default is noise between 0 and 1.
            batch: The batch size of that noise; see `input_shapes`.

        Returns:
            For each output, the largest difference over the largest magnitude, which counts as
            at least 0.001. It is infinite if the shapes differ, or the places of values that are
            not finite.
        """
        ours, theirs = self.run_both(inputs, batch)
        return {name: _difference(ours[name], theirs[name]) for name in theirs}

    def run_both(
        self, inputs: Mapping[str, ArrayLike] | None = None, batch: int | None = None
    ) -> tuple[dict[str, NDArray[Any]], dict[str, NDArray[Any]]]:
        """The outputs that `differences` compares: the net's, and ONNX Runtime's."""
        if inputs is None:
            noise = np.random.default_rng(0)
            top = 1 if self.reader is None else 256
            inputs = {name: noise.random(x) * top for name, x in self.input_shapes(batch).items()}
        feed = {name: np.asarray(values, np.float32) for name, values in inputs.items()}
        if set(feed) != set(self.net.inputs):
            raise ValueError(f"got arrays for {sorted(feed)}, but the inputs are {self.net.inputs}")
        theirs = self._run_model(feed)
        if self.reader is not None:
            settings = self.reader.SerializeToString()
            feed = {
                x: _core.prepare_pictures(settings, list(feed[x].astype(np.uint8))) for x in feed
            }
        return self._run_net(feed), theirs

    def _run_net(self, feed: dict[str, Any]) -> dict[str, NDArray[Any]]:
        # A net of its own has no recurrent state yet, and leaves the shapes of `self.net` alone.
        net = Net(self.definition, caffe_pb2.TEST)
        if net.params:
            net.share_with(self.net)
        net.set_precision("fp32")
        net.set_lean()
        net.pin(*self.outputs)
        for name, values in feed.items():
            net.blobs[name].reshape(*values.shape)
            net.blobs[name].data[...] = values
        results = net.forward(self.outputs)
        return {name: results[name].copy() for name in self.outputs}

    def _run_model(self, feed: dict[str, Any]) -> dict[str, NDArray[Any]]:
        runtime = need("onnxruntime", "onnxruntime", "Comparing a net with its ONNX model")
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.x64quantprecision", "1")  # No sums saturate.
        graph, serialized = self.model.graph, self._serialized()
        typed = {
            value.name: feed[value.name].astype(
                onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            )
            for value in graph.input
        }
        try:
            session = runtime.InferenceSession(serialized, options, ["CPUExecutionProvider"])
            return dict(zip(self.outputs, session.run(None, typed), strict=True))
        except Exception as error:  # Its exceptions have no other base.
            raise ConversionError(f"ONNX Runtime cannot run the model: {error}") from error

    def _serialized(self) -> bytes:
        try:
            return bytes(self.model.SerializeToString())
        except (EncodeError, ValueError) as error:
            raise ConversionError("the model is larger than an ONNX file's 2 GB") from error


def _is_onnx(contents: bytes) -> bool:
    try:
        model = onnx.ModelProto.FromString(contents)
    except DecodeError:
        return False
    return bool(model.graph.output and model.opset_import)


def _difference(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    finite = np.isfinite(ours)
    if ours.shape != theirs.shape or not np.array_equal(finite, np.isfinite(theirs)):
        return math.inf
    largest = float(np.abs(ours[finite]).max(initial=0))
    return float(np.abs(ours[finite] - theirs[finite]).max(initial=0)) / max(largest, _LEAST_SCALE)
