"""What a net's definition means, as the library reads it, without building the net."""

from collections.abc import Sequence
from typing import NamedTuple

from . import _core
from .proto import caffe_pb2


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
