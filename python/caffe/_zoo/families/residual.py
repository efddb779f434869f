"""The blocks of transformers and of ConvNeXt: a LayerNorm, a branch, and a residual sum."""

from typing import Any

from ...net_spec import Top
from .writer import GELU, Writer

# Of the last block. It rises to that in a line, from 0 in the first.
_DROP_PATH_RATIO = 0.1
_FIRST_LAYER_SCALE = 1e-5


class Blocks:
    """Writes `count` blocks in turn. Their layers are told how to start from random weights."""

    def __init__(self, net: Writer, count: int, eps: float) -> None:
        self._net, self._eps = net, eps
        self._ratios = (round(_DROP_PATH_RATIO * i / max(count - 1, 1), 4) for i in range(count))
        net.filler = {"weight_filler": {"type": "gaussian", "std": 0.02}}

    def norm(self, module: str, x: Top, axis: int = -1) -> Top:
        fields = {} if axis == -1 else {"axis": axis}
        return self._net.add(module, "LayerNorm", x, eps=self._eps, **fields)

    def _join(self, name: str, x: Top, y: Top, scale: str, axis: int, ratio: float) -> Top:
        net = self._net
        if scale in net.tensors:
            net.tensors[f"{scale}.weight"] = net.take(scale, 1)
            y = net.add(scale, "Scale", y, axis=axis, filler={"value": _FIRST_LAYER_SCALE})
        if ratio:
            y = net.add(f"{name}.drop_path", "DropPath", y, in_place=True, ratio=ratio)
        return net.add(name, "Eltwise", x, y)

    def transformer(self, block: str, x: Top, **attention: Any) -> Top:
        net, ratio = self._net, next(self._ratios)
        y = net.linear(f"{block}.attn.qkv", self.norm(f"{block}.norm1", x), axis=-1)
        y = net.linear(
            f"{block}.attn.proj", net.add(f"{block}.attn", "Attention", y, **attention), -1
        )
        x = self._join(f"{block}.attended", x, y, f"{block}.ls1.gamma", -1, ratio)
        y = net.linear(f"{block}.mlp.fc1", self.norm(f"{block}.norm2", x), axis=-1)
        y = net.linear(f"{block}.mlp.fc2", net.activate(f"{block}.mlp.fc1", y, GELU), axis=-1)
        return self._join(block, x, y, f"{block}.ls2.gamma", -1, ratio)

    def convolutional(self, block: str, x: Top) -> Top:
        net = self._net
        y = self.norm(f"{block}.norm", net.conv(f"{block}.conv_dw", x), axis=1)
        y = net.activate(f"{block}.mlp.fc1", net.pointwise(f"{block}.mlp.fc1", y), GELU)
        y = net.pointwise(f"{block}.mlp.fc2", y)
        return self._join(block, x, y, f"{block}.gamma", 1, next(self._ratios))
