"""ViT, DeiT and DINOv2."""

import math
import re
from typing import Any

import numpy as np

from ...net_spec import Top
from .residual import Blocks
from .writer import Writer

# By the word for a model's size in its name.
_HEADS = {"tiny": 3, "small": 6, "medium": 8, "base": 12}
_HEADS_OF_LARGER = 16
# From the tensors' names in transformers to those in timm.
_RENAMED = {
    r"^(vit|dinov2)\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"\.attention\.attention\.": ".attn.",
    r"\.attention\.output\.dense": ".attn.proj",
    r"\.intermediate\.dense": ".mlp.fc1",
    r"\.output\.dense": ".mlp.fc2",
    r"\.layernorm_before": ".norm1",
    r"\.layernorm_after": ".norm2",
    r"\.layer_scale(\d)\.lambda1": r".ls\1.gamma",
    r"^layernorm": "norm",
    r"^classifier": "head",
}


def _tokens(net: Writer, x: Top, antialias: bool) -> Top:
    """The net resamples its position embedding, so it takes images of any size."""
    patches = net.patches("patch_embed.proj", x)
    others = [name for name in ("dist_token", "reg_token") if name in net.tensors]
    learned = [net.take(name, 3) for name in ("cls_token", *others)]
    positions = net.take("pos_embed", 3)
    side = math.isqrt(positions.shape[1])
    leading, grid = np.split(positions, [positions.shape[1] - side * side], axis=1)
    tokens = np.concatenate(learned, axis=1)
    tokens[:, : leading.shape[1]] += leading

    def as_tokens(name: str, image: Top) -> Top:
        flat = net.add(f"{name}.flat", "Flatten", image, axis=2)
        return net.add(f"{name}.tokens", "Permute", flat, order=[0, 2, 1])

    table = net.parameter("pos_embed", grid.swapaxes(1, 2).reshape(1, -1, side, side))
    sharpness = {"antialias": True, "cubic_coefficient": -0.5, "exclude_outside": True}
    fields: dict[str, Any] = sharpness if antialias else {}
    table = net.add("pos_embed.resized", "Interpolate", table, patches, mode="CUBIC", **fields)
    x = net.add("patches", "Eltwise", *map(as_tokens, ("patches", "pos_embed"), (patches, table)))
    first = net.add("cls_token.tiled", "Tile", net.parameter("cls_token", tokens), x, axis=0)
    return net.add("tokens", "Concat", first, x)


def _encoder(net: Writer, x: Top, heads: int, eps: float, antialias: bool) -> Top:
    names = list(net.children("blocks"))
    blocks = Blocks(net, len(names), eps)
    x = _tokens(net, x, antialias)
    if net.has("norm_pre"):
        x = blocks.norm("norm_pre", x)
    for name in names:
        x = blocks.transformer(name, x, heads=heads)

    is_distilled = net.has("head_dist")
    if is_distilled:  # The mean of two heads is one product with both tokens.
        halves = [net.take(f"{head}.weight", 2) / 2 for head in ("head", "head_dist")]
        net.tensors["head.weight"] = np.concatenate(halves, axis=1, dtype=np.float32)
        biases = [net.take(f"{head}.bias", 1) for head in ("head", "head_dist")]
        net.tensors["head.bias"] = np.mean(biases, axis=0)
    x = net.first_tokens("class_token", x, 2 if is_distilled else 1)
    return net.classifier("head", blocks.norm("norm", x))


def of_timm(net: Writer, x: Top, size: str, clip: str | None = None) -> Top:
    heads = _HEADS.get(size, _HEADS_OF_LARGER)
    return _encoder(net, x, heads, 1e-5 if clip else 1e-6, antialias=True)


def of_transformers(net: Writer, x: Top, heads: int, eps: float) -> Top:
    for old in list(net.tensors):
        name, values = old, net.tensors.pop(old)
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement, name)
        if not name.startswith(("mask_token", "pooler.")):
            net.tensors[name] = values
    for name in [name for name in net.tensors if ".attn.query." in name]:
        parts = [name.replace("query", part) for part in ("query", "key", "value")]
        axes = net.tensors[name].ndim
        joined = np.concatenate([net.take(part, axes) for part in parts])
        net.tensors[name.replace("query", "qkv")] = joined
    return _encoder(net, x, heads, eps, antialias=False)
