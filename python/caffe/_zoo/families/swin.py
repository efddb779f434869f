"""Swin Transformer. Its blobs are batch x height x width x channels."""

import math

from ...net_spec import Top
from .residual import Blocks
from .writer import NO_DECAY, Writer


def _merge_patches(net: Writer, blocks: Blocks, module: str, x: Top) -> Top:
    for name, axis in (("columns", 2), ("rows", 1)):
        x = net.add(f"{module}.{name}", "Reshape", x, axis=axis, num_axes=1, shape={"dim": [-1, 2]})
    x = net.add(f"{module}.squares", "Permute", x, order=[0, 1, 3, 4, 2, 5])
    x = blocks.norm(f"{module}.norm", net.add(f"{module}.flat", "Flatten", x, axis=3))
    return net.linear(f"{module}.reduction", x, axis=-1)


def _block(net: Writer, blocks: Blocks, block: str, x: Top, is_shifted: bool) -> Top:
    net.tensors.pop(f"{block}.attn_mask", None)  # The layer needs none.
    table = net.take(f"{block}.attn.relative_position_bias_table", 2)
    net.tensors[f"{block}.attn.weight"] = table
    window = (math.isqrt(len(table)) + 1) // 2
    fields = {"window": window} | ({"shift": window // 2} if is_shifted else {})
    return blocks.transformer(
        block, x, heads=table.shape[1], relative_position_bias=True, param=NO_DECAY, **fields
    )


def swin(net: Writer, x: Top) -> Top:
    stages = {stage: list(net.children(f"{stage}.blocks")) for stage in net.children("layers")}
    blocks = Blocks(net, sum(map(len, stages.values())), eps=1e-5)
    x = net.add("tokens", "Permute", net.patches("patch_embed.proj", x), order=[0, 2, 3, 1])
    x = blocks.norm("patch_embed.norm", x)
    for stage, names in stages.items():
        if net.has(f"{stage}.downsample"):
            x = _merge_patches(net, blocks, f"{stage}.downsample", x)
        for index, block in enumerate(names):
            x = _block(net, blocks, block, x, is_shifted=index % 2 == 1)
    x = net.add("image", "Permute", blocks.norm("norm", x), order=[0, 3, 1, 2])
    return net.classifier("head.fc", net.average("head.pool", x))
