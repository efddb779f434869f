"""Turns a classifier's prototxt, for training or for deployment, into the nets that are timed."""

import dataclasses
import re
from pathlib import Path

import numpy as np

import caffe
from caffe._definitions import is_included
from caffe.proto import caffe_pb2

from . import BenchmarkError

SOURCES = {"Data", "DummyData", "HDF5Data", "ImageData", "Input", "MemoryData", "WindowData"}
IMAGES, LABELS = "benchmark/images", "benchmark/labels"


@dataclasses.dataclass(frozen=True)
class Classifier:
    """The layers from one input, IMAGES, to the scores.

    Attributes:
        heads: The weight in the loss of each blob of scores. The last one is the prediction.
    """

    name: str
    shape: tuple[int, ...]
    layers: list[caffe_pb2.LayerParameter]
    heads: dict[str, float]

    def for_inference(self) -> caffe_pb2.NetParameter:
        net = caffe_pb2.NetParameter(name=self.name)
        source = net.layer.add(name="source", type="Input", top=[IMAGES])
        source.input_param.shape.add(dim=self.shape)
        net.layer.extend(self.layers)
        return net

    def for_training(self, *, noise: bool) -> caffe_pb2.NetParameter:
        """With `noise` it draws a batch in each pass; otherwise IMAGES and LABELS are inputs."""
        net = self.for_inference()
        source = net.layer[0]
        source.top.append(LABELS)
        source.input_param.shape.add(dim=self.shape[:1])
        if noise:
            source.type = "DummyData"
            source.dummy_data_param.shape.extend(source.input_param.shape)
            source.dummy_data_param.data_filler.add(type="gaussian")
            source.dummy_data_param.data_filler.add(type="uniform", max=self.classes() - 1)
            source.ClearField("input_param")
        for scores, weight in self.heads.items():
            loss = net.layer.add(name=f"{scores}/loss", type="SoftmaxWithLoss")
            loss.bottom.extend([scores, LABELS])
            loss.top.append(loss.name)
            loss.loss_weight.append(weight)
        return net

    def with_batch(self, batch: int) -> "Classifier":
        return dataclasses.replace(self, shape=(batch, *self.shape[1:]))

    @property
    def prediction(self) -> str:
        return list(self.heads)[-1]

    def classes(self) -> int:
        net = self.with_batch(1).for_inference()
        for layer in net.layer:  # Only shapes are wanted, and drawing weights takes seconds.
            for name in ("convolution_param", "inner_product_param"):
                if layer.HasField(name):
                    getattr(layer, name).ClearField("weight_filler")
        return caffe.Net(net, caffe.TEST).blobs[self.prediction].shape[1]

    def new_weights(self) -> caffe.Net:
        """A small net with weights from the fillers, and the BatchNorm statistics of some noise."""
        caffe.set_random_seed(1)
        small = self.with_batch(4)
        net = caffe.Net(small.for_inference(), caffe.TRAIN)
        if any(layer.type == "BatchNorm" for layer in self.layers):
            net.set_lean()
            net.forward(None, None, None, **{IMAGES: small.noise()})
        return net

    def noise(self) -> np.ndarray:
        return np.random.default_rng(1).standard_normal(self.shape, np.float32)


def load(spec: str, phase: int) -> Classifier:
    """Reads `[NAME=]PROTOTXT[:BATCH]`."""
    parts = re.fullmatch(r"(?:([\w.-]+)=)?(.+?)(?::([1-9]\d*))?", spec)
    if parts is None or not Path(parts[2]).is_file():
        raise BenchmarkError(f'"{spec}" names no file; give [NAME=]PROTOTXT[:BATCH]')
    path = Path(parts[2])
    name = parts[1] or (
        path.resolve().parent.name if path.stem in ("deploy", "train_val") else path.stem
    )
    state = caffe_pb2.NetState(phase=phase)
    layers = [layer for layer in caffe.read_net(path).layer if is_included(layer, state)]
    sources = [layer for layer in layers if layer.type in SOURCES]
    if len(sources) != 1:
        raise BenchmarkError(f"{path} has {len(sources)} data layers; a benchmark needs one")

    body: list[caffe_pb2.LayerParameter] = []
    heads: dict[str, float] = {}
    for layer in layers:
        if layer.type == "SoftmaxWithLoss":
            heads[layer.bottom[0]] = layer.loss_weight[0] if layer.loss_weight else 1
        elif layer.type == "Softmax" and layer is layers[-1]:
            heads.setdefault(layer.bottom[0], 1)
        elif layer.type not in SOURCES and layer.type != "Accuracy":
            body.append(_prepared(layer, sources[0].top[0]))
    if not body:
        raise BenchmarkError(f"{path} has no layers to time")
    net = Classifier(name, _input_shape(sources[0], path), body, heads or {body[-1].top[0]: 1})
    return net.with_batch(int(parts[3])) if parts[3] else net


def _prepared(layer: caffe_pb2.LayerParameter, images: str) -> caffe_pb2.LayerParameter:
    """Makes a layer of a deploy net fit for training, and for running without stored weights."""
    for names in (layer.bottom, layer.top):
        names[:] = [IMAGES if name == images else name for name in names]
    layer.ClearField("include")
    layer.ClearField("exclude")
    if layer.type == "BatchNorm":
        layer.batch_norm_param.ClearField("use_global_stats")
    if layer.type in ("Convolution", "InnerProduct"):
        param = (
            layer.convolution_param if layer.type == "Convolution" else layer.inner_product_param
        )
        if not param.HasField("weight_filler"):
            param.weight_filler.type = "msra"
    return layer


def _input_shape(source: caffe_pb2.LayerParameter, path: Path) -> tuple[int, ...]:
    if shapes := source.input_param.shape or source.dummy_data_param.shape:
        return tuple(shapes[0].dim)
    batch = source.data_param.batch_size or source.image_data_param.batch_size
    deploy = path.with_name("deploy.prototxt")
    if batch and deploy != path and deploy.is_file():
        return load(f"{deploy}:{batch}", caffe.TEST).shape
    if batch and (crop := source.transform_param.crop_size):
        return (batch, 3, crop, crop)
    raise BenchmarkError(
        f"{path}: its {source.type} layer does not say how large the images are; "
        "give a deploy prototxt instead"
    )
