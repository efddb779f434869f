"""The recipe of a solver for Fashion-MNIST, in compiled PyTorch."""

import gzip
import math
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import caffe
from caffe._wrappers._solver import read_settings
from caffe.proto.caffe_pb2 import TransformationParameter

from ..nets import load
from .torch_model import Model

SIDE = 28


def _read(folder: Path, part: str, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    def values(name: str, header: int) -> torch.Tensor:
        stored = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(stored, np.uint8, offset=header).copy()).to(device)

    return values("images-idx3", 16).view(-1, SIDE, SIDE), values("labels-idx1", 8).long()


def _augmented(images: torch.Tensor, transform: TransformationParameter) -> torch.Tensor:
    """A whole epoch's crops, mirrors and erasures at once."""
    count, pad, erasing = len(images), transform.pad, transform.random_erasing

    def uniform(low: float = 0, high: float = 1) -> torch.Tensor:
        return low + (high - low) * torch.rand(count, 1, device=images.device)

    line = torch.arange(SIDE, device=images.device)
    rows, columns = (line + uniform(0, 2 * pad + 1).long().clamp(max=2 * pad) for _ in range(2))
    columns = torch.where(uniform() < 0.5, columns, columns.flip(1))
    each = torch.arange(count, device=images.device)[:, None, None]
    crops = nn.functional.pad(images, (pad,) * 4)[each, rows[:, :, None], columns[:, None, :]]
    area = SIDE * SIDE * uniform(erasing.min_area, erasing.max_area)
    aspect = uniform(math.log(erasing.min_aspect), math.log(erasing.max_aspect)).exp()
    spans = []
    for size in ((area / aspect).sqrt().round(), (area * aspect).sqrt().round()):
        first = (uniform() * (SIDE - size + 1)).floor()
        spans.append((line >= first) & (line < first + size))
    erased = spans[0][:, :, None] & (spans[1] & (uniform() < erasing.probability))[:, None, :]
    return ((crops - transform.mean_value[0]) * transform.scale).masked_fill(erased, 0)[:, None]


def train(solver_file: str, data: Path, gpu: int) -> tuple[float, float]:
    """The seconds of all epochs, at the pace of those after the second, and the test's accuracy."""
    solver, _ = read_settings(solver_file, None)
    layers = caffe.read_net(solver.net).layer
    transform, batch = layers[0].transform_param, layers[0].data_param.batch_size
    smoothing = max(layer.loss_param.label_smoothing for layer in layers)
    device = torch.device("cuda", gpu)
    torch.backends.cudnn.benchmark = True
    net = load(solver.net, caffe.TRAIN)
    model = Model(net, caffe.Net(net.with_batch(1).for_inference(), caffe.TEST))
    model.to(device, memory_format=torch.channels_last)
    groups = [
        {
            "params": [p for p in model.parameters() if (p.dim() > 1) == decays],
            "weight_decay": solver.weight_decay * decays,
        }
        for decays in (True, False)
    ]
    sgd = torch.optim.SGD(groups, solver.base_lr, solver.momentum, nesterov=True, fused=True)

    def eager_loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            return nn.functional.cross_entropy(model(images)[0], labels, label_smoothing=smoothing)

    loss = torch.compile(eager_loss, mode="reduce-overhead")
    images, labels = _read(data, "train", device)
    steps, epochs, start = math.ceil(len(images) / batch), round(solver.epochs), 0.0
    for epoch in range(epochs):
        if epoch == 2:
            torch.cuda.synchronize(device)
            start = time.perf_counter()
        order = torch.randperm(steps * batch, device=device) % len(images)
        pairs = zip(
            _augmented(images[order], transform).split(batch),
            labels[order].split(batch),
            strict=True,
        )
        for step, pair in enumerate(pairs):
            now, warmup = epoch + step / steps, solver.warmup_epochs
            cosine = (1 + math.cos(math.pi * (now - warmup) / (epochs - warmup))) / 2
            for group in sgd.param_groups:
                group["lr"] = solver.base_lr * (now / warmup if now < warmup else cosine)
            sgd.zero_grad()
            loss(*pair).backward()
            sgd.step()
    torch.cuda.synchronize(device)
    seconds = (time.perf_counter() - start) * epochs / (epochs - 2)

    images, labels = _read(data, "t10k", device)
    with torch.no_grad():
        parts = ((images[:, None] - transform.mean_value[0]) * transform.scale).split(1000)
        found = torch.cat([model.eval()(part)[0].argmax(1) for part in parts])
    return seconds, float((found == labels).float().mean())
