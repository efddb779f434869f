"""What a net's definition means, as the library reads it, without building the net."""

from collections.abc import Sequence
from typing import NamedTuple

from . import _core
from ._names import Names
from .proto import caffe_pb2

# Layers that only move, select or average their bottoms' values.
_KEEP_PROBABILITIES = frozenset(
    "Clip Concat Dropout Eltwise Flatten Permute Pooling Power Reduction ReLU Reshape Slice "  # noqa: SIM905
    "Split Quantize".split()
)


class Window(NamedTuple):
    """Of a convolution or a pooling, with a value for each spatial axis."""

    kernel: list[int]
    stride: list[int]
    pad: list[int]
    dilation: list[int]


def read_window(layer: caffe_pb2.LayerParameter, image: Sequence[int] | None = None) -> Window:
    """Raises Error if the layer's settings are wrong.

    Args:
        image: The bottom's spatial sizes. Without them, the settings give the number of axes.
    """
    return Window(
        *_core.read_window(layer.SerializeToString(), None if image is None else list(image))
    )


def is_included(layer: caffe_pb2.LayerParameter, state: caffe_pb2.NetState) -> bool:
    """Whether the layer's `include` and `exclude` rules admit it to a net in that state."""
    net = caffe_pb2.NetParameter(state=state)
    net.layer.add(name=layer.name, include=layer.include, exclude=layer.exclude)
    return bool(type(net).FromString(_core.filter_net(net.SerializeToString())).layer)


def is_in_phase(layer: caffe_pb2.LayerParameter, phase: int) -> bool:
    """Likewise, at the level and with the stages that its rules ask for."""
    stages = [stage for rule in layer.exclude for stage in rule.not_stage]
    return any(
        is_included(
            layer,
            caffe_pb2.NetState(phase=phase, level=rule.min_level, stage=[*rule.stage, *stages]),
        )
        for rule in layer.include or [caffe_pb2.NetStateRule()]
    )


def for_inference(
    whole: caffe_pb2.NetParameter, level: int = 0, stages: Sequence[str] = ()
) -> caffe_pb2.NetParameter:
    """The layers of the TEST phase, without their rules and their saving of detections."""
    state = caffe_pb2.NetState(level=level, stage=[*whole.state.stage, *stages])
    definition = caffe_pb2.NetParameter()
    definition.CopyFrom(whole)
    del definition.layer[:]
    definition.layer.extend(layer for layer in whole.layer if is_included(layer, state))
    for layer in definition.layer:
        del layer.include[:], layer.exclude[:]
        # `caffe finetune` trains these layers, and a model may name any file of the user here.
        if layer.detection_output_param.HasField("save_output_param"):
            layer.detection_output_param.ClearField("save_output_param")
    return definition


def without_in_place(definition: caffe_pb2.NetParameter) -> caffe_pb2.NetParameter:
    """A copy in which each blob has one writer. An input keeps its name, and else the last one."""
    net = caffe_pb2.NetParameter()
    net.CopyFrom(definition)
    keepers = {top: index for index, layer in enumerate(net.layer) for top in layer.top}
    keepers |= {top: i for i, x in enumerate(net.layer) if x.type == "Input" for top in x.top}
    names, latest = Names(keepers), dict[str, str]()
    for index, layer in enumerate(net.layer):
        layer.bottom[:] = [latest.get(name, name) for name in layer.bottom]
        for place, top in enumerate(layer.top):
            own = top if keepers[top] == index else names.new(f"{layer.name}/out")
            latest[top] = layer.top[place] = own
    return net


def gives_probabilities(layers: Sequence[caffe_pb2.LayerParameter], output: str) -> bool:
    """Whether all of the output comes from Softmax or Sigmoid layers."""
    blobs = {output}
    for layer in reversed(layers):
        if blobs.isdisjoint(layer.top):
            continue
        blobs.difference_update(layer.top)
        if layer.type in _KEEP_PROBABILITIES and layer.power_param.power == 1:
            blobs.update(layer.bottom)
        elif layer.type not in ("Softmax", "Sigmoid"):
            return False
    return True
