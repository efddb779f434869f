"""Which of a prototxt's layers a net has, by their `include` and `exclude` rules."""

from .proto import caffe_pb2


def is_included(layer: caffe_pb2.LayerParameter, state: caffe_pb2.NetState) -> bool:
    def holds(rule: caffe_pb2.NetStateRule) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == state.phase)
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and set(rule.not_stage).isdisjoint(state.stage)
        )

    return any(map(holds, layer.include)) if layer.include else not any(map(holds, layer.exclude))
