"""Writing nets as Python expressions.

    n = caffe.NetSpec()
    n.data = L.Input(shape=dict(dim=[1, 3, 32, 32]))
    n.conv = L.Convolution(n.data, kernel_size=3, num_output=8)
    n.pool = L.Pooling(n.conv, pool=P.Pooling.MAX, kernel_size=2, stride=2)
    print(n.to_proto())

`L` is `caffe.layers` and `P` is `caffe.params`.
"""

import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import Message

from . import _core
from ._field_docs import layer_help
from ._wrappers._display import counted, html_table
from .proto import caffe_pb2


def param_name_dict() -> dict[str, str]:
    """Maps a layer type to the stem of its own field: "InnerProduct" to "inner_product"."""
    return {
        field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param")
        for field in caffe_pb2.LayerParameter.DESCRIPTOR.fields
        if field.name.endswith("_param")
    }


# Some types have no message of their own name.
_param_names = param_name_dict() | {
    "Deconvolution": "convolution",
    "GRU": "recurrent",
    "Im2col": "convolution",
    "LSTM": "recurrent",
    "RNN": "recurrent",
    "SoftmaxWithLoss": "softmax",
}


def _follow_schema() -> None:
    """Learns of the fields that plugins have added."""
    for type_name, stem in param_name_dict().items():
        _param_names.setdefault(type_name, stem)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _scalar(field: Any, value: Any) -> Any:
    """Makes the conversions on which protobuf runtimes disagree."""
    if isinstance(value, int):
        return bool(value) if field.type == field.TYPE_BOOL else int(value)
    if isinstance(value, str) and field.enum_type is not None:
        known = field.enum_type.values_by_name
        if value not in known:
            raise ValueError(f"{field.name} is {value!r}; use one of {', '.join(known)}")
        return known[value].number
    return value


def _fill(message: Message, value: Any) -> None:
    if isinstance(value, NetSpec):
        message.MergeFrom(value.to_proto())
    elif isinstance(value, Message):
        message.MergeFrom(value)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            assign_proto(message, name, item)
    else:
        raise TypeError(f"a {message.DESCRIPTOR.name} is given as a dict, not as {value!r}")


def assign_proto(proto: Message, name: str, val: Any) -> None:
    """Sets a field: a message from a dict, a repeated field from a sequence or a single value."""
    field = proto.DESCRIPTOR.fields_by_name.get(name)
    if field is None:
        raise AttributeError(f"{proto.DESCRIPTOR.name} has no field named {name!r}")
    val, current = _plain(val), getattr(proto, name)
    if hasattr(current, "extend"):
        for item in val if isinstance(val, list | tuple | range) else [val]:
            if field.message_type is not None:
                _fill(current.add(), item)
            else:
                current.append(_scalar(field, _plain(item)))
    elif field.message_type is not None:
        _fill(current, val)
    else:
        setattr(proto, name, _scalar(field, val))


class Top:
    """Output number `n` of the layer `fn`."""

    def __init__(self, fn: "Function", n: int) -> None:
        self.fn, self.n = fn, n

    def __repr__(self) -> str:
        return f"<Top {self.n} of a {self.fn.type_name} layer>"

    def to_proto(self) -> caffe_pb2.NetParameter:
        """The net that computes this top."""
        return to_proto(self)


class Function:
    """A layer: its type, the Tops that it reads, its fields and the Tops that it writes."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: dict[str, Any]) -> None:
        self.type_name = type_name
        self.inputs = tuple(inputs)
        for index, bottom in enumerate(self.inputs):
            if not isinstance(bottom, Top):
                raise TypeError(
                    f"bottom {index} of {type_name} is a {type(bottom).__name__}, not a Top"
                )
        self.params = params
        self.ntop: int = params.pop("ntop", 1)
        self.in_place: bool = params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))


def _function_of(item: Top | Function) -> Function:
    return item.fn if isinstance(item, Top) else item


def _in_order(items: Iterable[Top | Function]) -> Iterator[Function]:
    """Each layer after those that it reads. Not recursive, since nets may be very deep."""
    done: set[Function] = set()
    for item in items:
        pending = [_function_of(item)]
        while pending:
            function = pending[-1]
            missing = next((top.fn for top in function.inputs if top.fn not in done), None)
            if missing is not None:
                pending.append(missing)
            elif pending.pop() not in done:
                done.add(function)
                yield function


class _Writer:
    """Turns Functions into LayerParameters, and names whatever has no name yet."""

    def __init__(self, names: dict[Top | Function, str]) -> None:
        self._names = names
        self._counts: Counter[str] = Counter()
        self._blobs: dict[Top, str] = {}

    def net(self, items: Iterable[Top | Function]) -> caffe_pb2.NetParameter:
        net = caffe_pb2.NetParameter()
        for function in _in_order(items):
            self._write(function, net.layer.add())
        return net

    def _name(self, item: Top | Function) -> str:
        if item not in self._names:
            kind = _function_of(item).type_name
            self._counts[kind] += 1
            self._names[item] = f"{kind}{self._counts[kind]}"
        return self._names[item]

    def _write(self, function: Function, layer: caffe_pb2.LayerParameter) -> None:
        layer.type = function.type_name
        layer.bottom.extend(self._blobs[top] for top in function.inputs)
        if function.in_place and function.ntop > len(function.inputs):
            raise ValueError(f"an in-place {layer.type} needs a bottom for each of its tops")
        layer.top.extend(layer.bottom if function.in_place else map(self._name, function.tops))
        self._blobs.update(zip(function.tops, layer.top, strict=False))
        named_itself = function in self._names or not function.tops
        layer.name = self._name(function if named_itself else function.tops[0])

        stem = _param_names.get(function.type_name)
        own: Any = None if stem is None else getattr(layer, f"{stem}_param")
        for name, value in function.params.items():
            is_own = own is not None and name in own.DESCRIPTOR.fields_by_name
            if not is_own and name not in layer.DESCRIPTOR.fields_by_name:
                raise AttributeError(f'layer "{layer.name}" ({layer.type}) has no field {name!r}')
            assign_proto(own if is_own else layer, name, value)


def to_proto(*tops: Top | Function) -> caffe_pb2.NetParameter:
    """The net that computes these tops, with names such as "Convolution1"."""
    return _Writer({}).net(tops)


class NetSpec:
    """Names Tops: `spec.name = top` or `spec["name"] = top`. `tops` holds them in order."""

    tops: OrderedDict[str, Any]

    def __init__(self) -> None:
        object.__setattr__(self, "tops", OrderedDict())

    def __setattr__(self, name: str, value: Any) -> None:
        self.tops[name] = value

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["tops"][name]
        except KeyError:
            raise _NoSuchTop(f"the NetSpec has no top named {name!r}") from None

    def __delattr__(self, name: str) -> None:
        del self.tops[name]

    __setitem__ = __setattr__
    __getitem__ = __getattr__
    __delitem__ = __delattr__

    def __repr__(self) -> str:
        return f"<NetSpec of {counted(len(self.tops), 'top')}: {', '.join(self.tops)}>"

    def _repr_html_(self) -> str:
        rows = (
            (layer.name, layer.type, ", ".join(layer.bottom), ", ".join(layer.top))
            for layer in self.to_proto().layer
        )
        return html_table("NetSpec", ("Layer", "Type", "Bottoms", "Tops"), rows)

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def to_proto(self) -> caffe_pb2.NetParameter:
        """The net, as a NetParameter. Its `str` is the prototxt."""
        for name, item in self.tops.items():
            if not isinstance(item, Top | Function):
                raise TypeError(f"{name!r} is a {type(item).__name__}, not a Top of caffe.layers")
        return _Writer({item: name for name, item in self.tops.items()}).net(self.tops.values())


class _NoSuchTop(AttributeError, KeyError):  # noqa: N818
    """An AttributeError for `hasattr` and `copy`, and the KeyError that BVLC's scripts catch."""


class Layers:
    """`layers.Type(*bottoms, ntop=1, in_place=False, **fields)` describes a layer.

    A field goes to the type's own `*_param` if that has it, and else to the layer. The result is a
    Top, a tuple of Tops if `ntop` is above 1, or the Function if it is 0.
    """

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def describe(*bottoms: Top, **fields: Any) -> Any:
            function = Function(name, bottoms, fields)
            if function.ntop == 0:
                return function
            return function.tops[0] if function.ntop == 1 else function.tops

        own = caffe_pb2.LayerParameter.DESCRIPTOR.fields_by_name.get(
            f"{_param_names.get(name)}_param"
        )
        describe.__name__ = describe.__qualname__ = name
        describe.__doc__ = layer_help(name, own.message_type if own else None)
        return describe

    def __dir__(self) -> list[str]:
        return _core.layer_types()


class Parameters:
    """`params.Pooling.MAX` is the constant MAX of PoolingParameter."""

    def __getattr__(self, name: str) -> Any:
        return getattr(caffe_pb2, f"{name}Parameter")


layers = Layers()
params = Parameters()
