"""From a trained deploy net to the nets and first weights of one with a new head."""

import copy
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from google.protobuf import text_format

from .. import _preprocessing
from .._datasets.samples import IGNORED, Task
from .._errors import Error, FileError
from .._names import Names
from .._trained import Trained
from .._wrappers._net import Net
from .._zoo.families.writer import FEATURES
from ..proto import caffe_pb2
from ..proto.caffe_pb2 import TEST, TRAIN, LayerParameter, NetParameter
from .heads import Feature, Head, as_feature

_HEAD_LR_MULT = 10
# Statistics of the new images must replace the old within a short run.
_AVERAGE_FRACTION = 0.9
_MIN_CROP_AREA = 0.5
_CROPS_WITH_BOXES = """
transform_param {
  expand_param { prob: 0.3 max_expand_ratio: 1.5 }
  emit_constraint { emit_type: CENTER }
}
annotated_data_param {
  batch_sampler { max_sample: 1 max_trials: 1 }
  batch_sampler {
    sampler { min_scale: 0.7 min_aspect_ratio: 0.8 max_aspect_ratio: 1.25 }
    sample_constraint { min_object_coverage: 0.9 }
    max_sample: 1 max_trials: 20
  }
}"""


def _settings(
    layer: LayerParameter,
) -> caffe_pb2.ConvolutionParameter | caffe_pb2.InnerProductParameter | None:
    """Of a layer that could be a head."""
    if layer.type == "Convolution":
        return layer.convolution_param
    return layer.inner_product_param if layer.type == "InnerProduct" else None


def _with_fillers(layers: Iterable[LayerParameter]) -> list[LayerParameter]:
    """Copies. A deploy net often has none, which would make weights of zero."""
    copies = [copy.deepcopy(layer) for layer in layers]
    for settings in map(_settings, copies):
        if settings is not None and not settings.HasField("weight_filler"):
            settings.weight_filler.type = "msra"
    return copies


def _net_of(name: str, *parts: Iterable[LayerParameter]) -> NetParameter:
    return NetParameter(name=name, layer=[layer for part in parts for layer in part])


def _shapes(net: Net, layer: str) -> list[tuple[int, ...]]:
    return [tuple(blob.shape) for blob in net.params.get(layer, ())]


class Retargeted:
    """`model` with a head for this task and number of classes.

    Args:
        size: The side of the input, in place of the model's.
        head: The layer to replace; by default the last Convolution or InnerProduct.
    """

    def __init__(
        self, model: Trained, task: Task, classes: int, size: int | None, head: str | None
    ) -> None:
        self._model, self._task, self._classes = model, task, classes
        self._name = f"{model.definition.name or model.deploy.stem}, fine-tuned"
        layers = [copy.deepcopy(layer) for layer in model.definition.layer]
        self._input = next(layer for layer in layers if layer.type == "Input")
        self._body = [layer for layer in layers if layer is not self._input]
        # The new data layers say how pictures are prepared.
        self._input.ClearField("transform_param")
        self._input.ClearField("image_data_param")
        self._input.input_param.ClearField("rgb")
        dims = self._input.input_param.shape[0].dim
        dims[:] = [1, dims[1], size or dims[2], size or dims[3]]

        place = self._add_classifier(head) if task is Task.CLASSIFY else self._add_pyramid()
        self.head = self._body[place].name
        self._new_layers = {layer.name for layer in self._body[place:]}
        if model.takes_rgb:
            self._take_bgr()
        self._net = self._build(classes)

    def _add_classifier(self, head: str | None) -> int:
        """Returns the index of the first new layer in the body, as `_add_pyramid` does."""
        if head is None and self._model.gives_features:
            self._body.append(
                LayerParameter(name="head", type="InnerProduct", bottom=[FEATURES], top=["head"])
            )
        place = self._replace_head(self._classes, head)
        self._predicted = [self._body[-1].top[0]]
        return place

    def _add_pyramid(self) -> int:
        """The backbone gives its last features of each stride."""
        whole = Net(_net_of("", [self._input], _with_fillers(self._body)), TEST)
        image = self._input.input_param.shape[0].dim[2:]
        features: dict[int, Feature] = {}
        of_image, end = {self._input.top[0]}, 0
        for index, layer in enumerate(self._body):
            for top in layer.top if of_image & set(layer.bottom[:1]) else ():
                of_image.add(top)
                shape = tuple(whole.blobs[top].shape)
                if len(layer.top) == 1 and (found := as_feature(top, shape, image)):
                    features[found[0]], end = found[1], index + 1
            if layer.type == "Concat" and of_image & set(layer.bottom):
                of_image.update(layer.top)
        if not features:
            raise FileError(
                f"{self._model.deploy} has no features at a stride from 4 to 32; see --size"
            )
        self._body = self._body[:end]
        head = Head(Names(self._taken), self._input.top[0])
        if self._task is Task.SEGMENT:
            self._predicted = [head.segment(features, self._classes)]
        else:
            self._predicted = head.detect(features, self._classes, max(image))
        self._body += head.layers
        self._drop_side_branches(self._predicted)
        return self._body.index(head.layers[0])

    @property
    def _taken(self) -> set[str]:
        return {name for layer in (self._input, *self._body) for name in (layer.name, *layer.top)}

    def _unused(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        return name

    def _replace_head(self, classes: int, name: str | None) -> int:
        """Also drops the Softmax or its like after it. Returns its index in the body."""
        candidates = [
            (index, settings)
            for index, layer in enumerate(self._body)
            if (settings := _settings(layer)) is not None and name in (None, layer.name)
        ]
        if not candidates:
            called = "" if name is None else f' named "{name}"'
            raise FileError(f"{self._model.deploy} has no Convolution or InnerProduct{called}")
        place, settings = candidates[-1]
        head = self._body[place]
        settings.num_output = classes
        settings.weight_filler.CopyFrom(caffe_pb2.FillerParameter(type="gaussian", std=0.01))
        settings.ClearField("bias_filler")
        head.ClearField("weight_quantization")
        del head.param[:]
        # Of what follows, only a chain of layers such as pools is kept.
        chain, rest = [head], self._body[place + 1 :]
        joined = {name for layer in rest if len(layer.bottom) > 1 for name in layer.bottom}
        for layer in rest:
            if layer.bottom[:] != chain[-1].top[:]:
                continue
            # Scores that are joined with something else are being normalised, as in a LogSoftmax.
            is_last = layer.bottom[0] in joined and chain[-1].top[:] != layer.top[:]
            if is_last or layer.type in ("Softmax", "Sigmoid") or _settings(layer) is not None:
                break
            chain.append(layer)
        self._body[place:] = chain
        self._drop_side_branches(chain[-1].top)
        return self._body.index(head)

    def _drop_side_branches(self, outputs: Iterable[str]) -> None:
        needed, kept = set(outputs), []
        for layer in reversed(self._body):
            if needed & set(layer.top) or layer.type == "Silence":
                needed |= set(layer.bottom)
                kept.append(layer)
        self._body = kept[::-1]

    def _take_bgr(self) -> None:
        """Data layers give BGR."""
        rgb, bgr = self._input.top[0], self._unused("bgr")
        planes = [self._unused(colour) for colour in ("blue", "green", "red")]
        self._body[:0] = [
            LayerParameter(name=self._unused("planes"), type="Slice", bottom=[bgr], top=planes),
            LayerParameter(name=self._unused("rgb"), type="Concat", bottom=planes[::-1], top=[rgb]),
        ]
        self._input.top[0] = bgr

    def _build(self, classes: int) -> Net:
        net = Net(_net_of(self._name, [self._input], _with_fillers(self._body)), TEST)
        shape = tuple(net.blobs[self._predicted[0]].shape)
        if self._task is Task.CLASSIFY and (shape[:2] != (1, classes) or set(shape[2:]) - {1}):
            raise FileError(
                f'{self._model.deploy}: with {classes} outputs in "{self.head}", the net ends in '
                f"the shape {shape}, not in a score for each class; see --head and --size"
            )
        return net

    def has_batch_norm(self) -> bool:
        return any(
            layer.type in ("BatchNorm", "BN")
            for layer in self._body
            if layer.name not in self._new_layers
        )

    def load(self, weights: Path, with_head: bool) -> bool:
        """Takes the weights of all layers before the head. Returns whether the head's came too."""
        layers = _with_fillers(self._model.definition.layer)
        try:
            trained = Net(_net_of("", layers), TEST, weights=weights)
        except FileError:
            # The prototxt's head may have been edited already. Any other fault comes up again.
            before = takewhile(lambda layer: layer.name != self.head, layers)
            trained = Net(_net_of("", before), TEST, weights=weights)
        with_head = with_head and all(
            _shapes(trained, name) == _shapes(self._net, name) for name in self._new_layers
        )
        for name, blobs in self._net.params.items():
            if name in self._new_layers and not with_head:
                continue
            for blob, source in zip(blobs, trained.params[name], strict=True):
                if tuple(blob.shape) != tuple(source.shape):
                    raise Error(
                        f'at this --size, layer "{name}" needs weights of the shape '
                        f"{tuple(blob.shape)}, but has {tuple(source.shape)}; leave --size out"
                    )
                blob.data[...] = source.data
        return with_head

    def save(self, path: Path) -> None:
        self._net.save(path)

    def _head(self) -> Head:
        return Head(Names(self._taken | {self._unused("label")}), self._input.top[0])

    def deploy(self, test_data: LayerParameter) -> NetParameter:
        head, source = self._head(), copy.deepcopy(self._input)
        if self._task is Task.DETECT:
            head.detections(self._predicted, self._classes)
        else:
            head.add("prob", "Softmax", *self._predicted)
        if self._task is not Task.CLASSIFY:
            _preprocessing.attach(test_data, source)
        return _net_of(self._name, [source], self._body, head.layers)

    def data_layer(
        self, kind: str, phase: int, source: Path, root: Path, batch: int
    ) -> LayerParameter:
        """Normalises as the model did. Training adds random crops and mirrors."""
        _, channels, height, width = self._input.input_param.shape[0].dim
        tops = [self._input.top[0], self._unused("label")]
        layer = LayerParameter(name=self._input.name, type=kind, top=tops)
        layer.include.add(phase=phase)
        images = layer.image_data_param
        images.source, images.root_folder, images.batch_size = str(source), f"{root}/", batch
        images.is_color = channels == 3

        old, transform = self._model.reader.transform_param, layer.transform_param
        if old.HasField("scale"):
            transform.scale = old.scale
        means = _preprocessing.read_mean(old).mean(axis=(1, 2)) if old.mean_file else old.mean_value
        transform.mean_value.extend(means)
        transform.std_value.extend(old.std_value)
        if phase == TRAIN:
            images.shuffle = transform.mirror = True
        if self._task is Task.DETECT:
            transform.resize_param.height, transform.resize_param.width = height, width
            if phase == TRAIN:
                text_format.Merge(_CROPS_WITH_BOXES, layer)
            return layer
        if height != width or (self._task is Task.SEGMENT and phase == TEST):
            transform.resize_height, transform.resize_width = height, width
            return layer
        transform.crop_size = height
        if phase == TRAIN:
            transform.random_resized_crop.min_area = _MIN_CROP_AREA
        else:
            transform.resize_shorter = _preprocessing.with_margin(height)
        return layer

    def train_val(
        self, data_layers: list[LayerParameter], freeze: bool, class_weights: list[float]
    ) -> NetParameter:
        """With `freeze`, only the head learns. Its last layer gives the test's score."""
        body = _with_fillers(self._body)
        for layer in body:
            blobs = len(self._net.params.get(layer.name, ()))
            frozen = freeze and layer.name not in self._new_layers
            if layer.type == "BatchNorm":
                layer.batch_norm_param.moving_average_fraction = _AVERAGE_FRACTION
                layer.batch_norm_param.ClearField("use_global_stats")
                if frozen:
                    layer.batch_norm_param.use_global_stats = True
            elif layer.type == "BN" and frozen and blobs > 2:  # The kind that has moving averages.
                layer.bn_param.frozen = True
            if frozen or (layer.name in self._new_layers and _settings(layer) is not None):
                while len(layer.param) < blobs:
                    layer.param.add()
                for spec in layer.param:
                    spec.lr_mult = 0 if frozen else _HEAD_LR_MULT
        head, label = self._head(), self._unused("label")
        if self._task is Task.DETECT:
            head.judge_boxes(self._predicted, label, self._classes)
            return _net_of(self._name, data_layers, body, head.layers)
        head.add("loss", "SoftmaxWithLoss", *self._predicted, label)
        score = ("accuracy", "Accuracy") if self._task is Task.CLASSIFY else ("mIoU", "MeanIoU")
        head.add(*score, *self._predicted, label, include={"phase": TEST})
        loss, judge = head.layers
        if self._task is Task.SEGMENT:
            loss.loss_param.ignore_label = judge.accuracy_param.ignore_label = IGNORED
        if class_weights:
            loss.loss_param.weight_by_label_freqs = True
            loss.loss_param.class_weighting.extend(class_weights)
        return _net_of(self._name, data_layers, body, head.layers)
