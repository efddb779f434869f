"""The layers that stand for PyTorch's modules. Each has its module's name."""

import itertools
from collections.abc import Iterator
from typing import Any

from ..._errors import FileError
from ..._wrappers._blob import Array
from ...net_spec import NetSpec, Top, layers

# A layer type and its fields.
Activation = tuple[str, dict[str, Any]]

RELU: Activation = ("ReLU", {})
RELU6: Activation = ("ReLU6", {})
SIGMOID: Activation = ("Sigmoid", {})
SWISH: Activation = ("Swish", {})
GELU: Activation = ("GELU", {})
HARD_SIGMOID: Activation = ("HardSigmoid", {})
HARD_SWISH: Activation = ("HardSwish", {})

NO_DECAY = {"decay_mult": 0}
# The output of a model without a classifier.
FEATURES = "features"


class Writer:
    """Its methods add layers to `spec`, and return their top.

    Attributes:
        tensors: The model's. A family leaves here NAME.weight and NAME.bias for each layer.
        filler: Further fields for the layers that have a matrix of weights.
    """

    def __init__(self, tensors: dict[str, Array]) -> None:
        self.spec = NetSpec()
        self.channels: dict[Top, int] = {}
        self.tensors = tensors
        self.filler: dict[str, Any] = {}

    def has(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name in self.tensors)

    def is_convolution(self, module: str) -> bool:
        return f"{module}.weight" in self.tensors and self.tensors[f"{module}.weight"].ndim == 4

    def children(self, module: str) -> Iterator[str]:
        """Those of a Sequential."""
        return itertools.takewhile(self.has, (f"{module}.{i}" for i in itertools.count()))

    def add(self, name: str, kind: str, *bottoms: Top, outputs: int = 0, **fields: Any) -> Top:
        """`outputs` is the number of channels, if it differs from the first bottom's."""
        top: Top = getattr(layers, kind)(*bottoms, **fields)
        self.spec[name] = top
        self.channels[top] = outputs or self.channels[bottoms[0]]
        return top

    def _shape(self, name: str, axes: int) -> tuple[int, ...]:
        shape = self.tensors[name].shape if name in self.tensors else ()
        if len(shape) != axes or 0 in shape:
            raise FileError(f"the weights lack a tensor {name} of {axes} axes")
        return shape

    def take(self, name: str, axes: int) -> Array:
        """Removes a tensor, for which a family has another form."""
        self._shape(name, axes)
        return self.tensors.pop(name)

    def parameter(self, name: str, values: Array) -> Top:
        self.tensors[f"{name}.weight"] = values
        shape = {"dim": values.shape}
        return self.add(name, "Parameter", outputs=values.shape[1], shape=shape, param=NO_DECAY)

    def _product(self, module: str, kind: str, x: Top, outputs: int, **fields: Any) -> Top:
        fields |= self.filler | ({} if f"{module}.bias" in self.tensors else {"bias_term": False})
        return self.add(module, kind, x, outputs=outputs, num_output=outputs, **fields)

    def conv(self, module: str, x: Top, stride: int = 1) -> Top:
        outputs, inputs, kernel, _ = self._shape(f"{module}.weight", 4)
        fields = {"pad": kernel // 2} if kernel > 1 else {}
        fields |= {"stride": stride} if stride > 1 else {}
        fields |= {"group": self.channels[x] // inputs} if inputs < self.channels[x] else {}
        return self._product(module, "Convolution", x, outputs, kernel_size=kernel, **fields)

    def patches(self, module: str, x: Top) -> Top:
        """A convolution whose windows do not overlap."""
        outputs, _, side, _ = self._shape(f"{module}.weight", 4)
        return self._product(module, "Convolution", x, outputs, kernel_size=side, stride=side)

    def pointwise(self, module: str, x: Top) -> Top:
        """A 1x1 convolution, or a linear layer as one."""
        if not self.is_convolution(module):
            self.tensors[f"{module}.weight"] = self.take(f"{module}.weight", 2)[..., None, None]
        return self.conv(module, x)

    def activate(self, module: str, x: Top, activation: Activation) -> Top:
        kind, fields = activation
        return self.add(f"{module}_act", kind, x, in_place=True, **fields)

    def unit(
        self, conv: str, norm: str, x: Top, activation: Activation | None = None, stride: int = 1
    ) -> Top:
        """A convolution, a BatchNorm and perhaps an activation."""
        x = self.add(norm, "BatchNorm", self.conv(conv, x, stride), in_place=True)
        x = self.add(f"{norm}_scale", "Scale", x, in_place=True, bias_term=True)
        return x if activation is None else self.activate(norm, x, activation)

    def average(self, name: str, x: Top) -> Top:
        return self.add(name, "Pooling", x, pool="AVE", global_pooling=True)

    def excite(
        self, module: str, parts: tuple[str, str], x: Top, inner: Activation, gate: Activation
    ) -> Top:
        """Squeeze-and-excitation through the convolutions `parts`, if there is such a module."""
        if not self.has(module):
            return x
        gains = self.average(f"{module}.pool", x)
        for part, activation in zip(parts, (inner, gate), strict=True):
            name = f"{module}.{part}"
            gains = self.activate(name, self.conv(name, gains), activation)
        return self.add(module, "Scale", x, self.add(f"{module}.gains", "Flatten", gains), axis=0)

    def linear(self, module: str, x: Top, axis: int = 1) -> Top:
        fields = {} if axis == 1 else {"axis": axis}
        outputs = self._shape(f"{module}.weight", 2)[0]
        return self._product(module, "InnerProduct", x, outputs, **fields)

    def first_tokens(self, name: str, x: Top, count: int) -> Top:
        parts: tuple[Top, Top] = layers.Slice(x, slice_point=count, ntop=2)
        first, rest = parts
        self.spec[name], self.spec[f"{name}.rest"] = first, rest
        self.spec[f"{name}.unused"] = layers.Silence(rest, ntop=0)
        self.channels[first] = self.channels[x]
        return first

    def classifier(self, module: str, x: Top) -> Top:
        return self.linear(module, x) if self.has(module) else self.add(FEATURES, "Flatten", x)
