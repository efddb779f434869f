"""The nets written for ViT, Swin and ConvNeXt, against their formulas in NumPy."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import erf, softmax

import caffe
from support import assert_close, random
from zoo_support import command

WIDTH = 12


class Formulas:
    """On one image as H x W x C. Each tensor is drawn when it is first used."""

    def __init__(self):
        self.tensors = {}

    def tensor(self, name, *shape):
        return self.tensors.setdefault(name, random(*shape, seed=zlib.crc32(name.encode())) / 2)

    def linear(self, name, x, outputs, bias=True):
        y = x @ self.tensor(f"{name}.weight", outputs, x.shape[-1]).T
        return y + self.tensor(f"{name}.bias", outputs) if bias else y

    def patches(self, name, x):
        weights = self.tensor(f"{name}.weight", WIDTH, x.shape[-1], 2, 2)
        squares = x.reshape(len(x) // 2, 2, len(x) // 2, 2, -1)
        return np.einsum("yixjc,ocij->yxo", squares, weights) + self.tensor(f"{name}.bias", WIDTH)

    def norm(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        scale, shift = (self.tensor(f"{name}.{part}", x.shape[-1]) for part in ("weight", "bias"))
        return x * scale + shift

    def mlp(self, name, x):
        x = self.linear(f"{name}.mlp.fc1", x, 20)
        return self.linear(f"{name}.mlp.fc2", x * (1 + erf(x / np.sqrt(2))) / 2, WIDTH)

    def transformer(self, name, tokens, bias=0):
        packed = self.linear(f"{name}.attn.qkv", self.norm(f"{name}.norm1", tokens), 3 * WIDTH)
        q, k, v = packed.reshape(len(tokens), 3, 3, -1).transpose(1, 2, 0, 3)
        weights = softmax(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1]) + bias, axis=-1)
        joined = (weights @ v).swapaxes(0, 1).reshape(tokens.shape)
        tokens = tokens + self.linear(f"{name}.attn.proj", joined, WIDTH)
        return tokens + self.mlp(name, self.norm(f"{name}.norm2", tokens))

    def vit(self, image):
        patches = self.patches("patch_embed.proj", image).reshape(-1, WIDTH)
        tokens = np.vstack([self.tensor("cls_token", 1, 1, WIDTH)[0], patches])
        tokens += self.tensor("pos_embed", 1, len(tokens), WIDTH)[0]
        for block in ("blocks.0", "blocks.1"):
            tokens = self.transformer(block, tokens)
        return self.linear("head", self.norm("norm", tokens[0]), 5)

    def swin(self, image):
        x = self.norm("patch_embed.norm", self.patches("patch_embed.proj", image))
        x = np.dstack([x[row::2, column::2] for column in (0, 1) for row in (0, 1)])
        x = self.norm("layers.0.downsample.norm", x)
        tokens = self.linear("layers.0.downsample.reduction", x, WIDTH, bias=False).reshape(4, -1)
        block, places = "layers.0.blocks.0", np.array([0, 1, 3, 4])
        table = self.tensor(f"{block}.attn.relative_position_bias_table", 9, 3)
        tokens = self.transformer(block, tokens, table.T[:, places[:, None] - places + 4])
        return self.linear("head.fc", self.norm("norm", tokens).mean(0), 5)

    def convnext(self, image):
        x, block = self.norm("stem.1", self.patches("stem.0", image)), "stages.0.blocks.0"
        x = self.patches("stages.0.downsample.1", self.norm("stages.0.downsample.0", x))
        padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
        y = (windows * self.tensor(f"{block}.conv_dw.weight", WIDTH, 1, 3, 3)[:, 0]).sum((3, 4))
        y = self.norm(f"{block}.norm", y + self.tensor(f"{block}.conv_dw.bias", WIDTH))
        x = x + self.tensor(f"{block}.gamma", WIDTH) * self.mlp(block, y)
        return self.linear("head.fc", self.norm("head.norm", x.mean((0, 1))), 5)


@pytest.mark.parametrize(
    "architecture", ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "convnext_atto"]
)
def test_a_family_computes_its_formula(architecture, monkeypatch, tmp_path, device):
    monkeypatch.setenv("CAFFE_CACHE_DIR", str(tmp_path / "cache"))
    formulas, rgb = Formulas(), random(8, 8, 3)
    logits = getattr(formulas, architecture.split("_")[0])(rgb)
    settings = {"input_size": [3, 8, 8], "mean": [0] * 3, "std": [1] * 3}
    config = {"architecture": architecture, "pretrained_cfg": settings}
    Path("config.json").write_text(json.dumps(config))
    save_file(formulas.tensors, "model.safetensors")
    command("zoo", "get", "timm/tiny", "--source", ".")
    scores = caffe.Net("timm/tiny")(rgb.transpose(2, 0, 1)[None, ::-1])
    assert_close(scores[0], softmax(logits), 1e-4)
