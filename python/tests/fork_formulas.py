"""What the forks' layers compute, in NumPy's doubles and from their definitions."""

import itertools
import math

import numpy as np


def shuffle_channels(x, group):
    each = x.shape[1] // group
    return x[:, [g * each + i for i in range(each) for g in range(group)]]


def depth_to_space(x, s):
    n, c, h, w = x.shape
    y = np.empty((n, c // s**2, h * s, w * s))
    for k, part in enumerate(np.split(x, s**2, axis=1)):
        y[:, :, k // s :: s, k % s :: s] = part
    return y


def reorg(x, s):
    n, c, h, w = x.shape
    wide = x.reshape(n, c // s**2, h * s, w * s)
    phases = [wide[:, :, dy::s, dx::s] for dy in range(s) for dx in range(s)]
    return np.concatenate(phases, axis=1).reshape(n, c * s**2, h // s, w // s)


def by_channel(values, like):
    return np.reshape(values, (1, -1) + (1,) * (like.ndim - 2))


def unit_length(x, axes, scale=1.0, eps=1e-10):
    return by_channel(scale, x) * x / np.sqrt((x * x).sum(axes, keepdims=True) + eps)


def batch_norm(x, scale, shift, eps, mean=None, variance=None):
    axes = (0, *range(2, x.ndim))
    if mean is None:
        mean, variance = x.mean(axes), x.var(axes)
    standard = (x - by_channel(mean, x)) / np.sqrt(by_channel(variance, x) + eps)
    return by_channel(scale, x) * standard + by_channel(shift, x)


def bilinear(x, height, width):
    for axis, size in ((2, height), (3, width)):
        old = np.arange(x.shape[axis])
        weights = [np.interp(np.linspace(0, old[-1], size), old, row) for row in np.eye(len(old))]
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ np.array(weights), -1, axis)
    return x


def unpool(x, places, height, width):
    y = np.zeros((*x.shape[:2], height * width))
    for index in np.ndindex(x.shape):
        y[(*index[:2], int(places[index]))] = x[index]
    return y.reshape(*x.shape[:2], height, width)


def windows(x, kernel, stride, pad, fill=0.0, dilation=1):
    """N x C x the places of the windows x their elements."""
    padded = np.pad(x, [(0, 0), (0, 0)] + [(p, p) for p in pad], constant_values=fill)
    spans = [(k - 1) * dilation + 1 for k in kernel]
    every = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    steps = [slice(None, None, step) for step in (1, 1, *stride, *[dilation] * len(kernel))]
    chosen = every[tuple(steps)]
    return chosen.reshape(*chosen.shape[: x.ndim], -1)


def convolve(x, w, b, stride, pad, dilation=1):
    groups = x.shape[1] // w.shape[1]
    patches = np.split(windows(x, w.shape[2:], stride, pad, dilation=dilation), groups, axis=1)
    filters = np.split(w.reshape(*w.shape[:2], -1), groups)
    parts = [np.einsum("nc...k,ock->no...", p, f) for p, f in zip(patches, filters, strict=True)]
    return np.concatenate(parts, axis=1) + by_channel(b, x)


def nearest_whole(value):
    return math.copysign(math.floor(abs(value) + 0.5), value)


def cells(start, size, count):
    """Slices that cover equal parts of [start, start + size)."""
    edges = [start + size * k / count for k in range(count + 1)]
    pairs = itertools.pairwise(edges)
    return [slice(max(math.floor(a), 0), max(math.ceil(b), 0)) for a, b in pairs]


def roi_pool(x, regions, height, width, scale):
    y = np.zeros((len(regions), x.shape[1], height, width))
    for r, (image, *box) in enumerate(regions.reshape(-1, 5)):
        x1, y1, x2, y2 = (nearest_whole(v * scale) for v in box)
        for i, rows in enumerate(cells(y1, max(y2 - y1 + 1, 1), height)):
            for j, columns in enumerate(cells(x1, max(x2 - x1 + 1, 1), width)):
                if (cell := x[int(image), :, rows, columns]).size:
                    y[r, :, i, j] = cell.max((1, 2))
    return y


def psroi_pool(x, regions, side, scale):
    maps = x.reshape(len(x), -1, side, side, *x.shape[2:])
    y = np.zeros((len(regions), *maps.shape[1:4]))
    for r, (image, *box) in enumerate(regions):
        x1, y1, x2, y2 = (nearest_whole(v) for v in box)
        for i, rows in enumerate(cells(y1 * scale, max((y2 + 1 - y1) * scale, 0.1), side)):
            for j, columns in enumerate(cells(x1 * scale, max((x2 + 1 - x1) * scale, 0.1), side)):
                if (cell := maps[int(image), :, i, j, rows, columns]).size:
                    y[r, :, i, j] = cell.mean((1, 2))
    return y


def hardest(regions, losses, labels, weights, keep, ignored):
    kept = np.zeros(len(regions), bool)
    for image in np.unique(regions[:, 0]):
        own = np.flatnonzero(regions[:, 0] == image)
        kept[own[np.argsort(-losses.ravel()[own], kind="stable")[:keep]]] = True
    return np.where(kept, labels, ignored), weights * kept[:, None]


def huber(d, sigma=1.0):
    return np.where(abs(d) < sigma**-2, (sigma * d) ** 2 / 2, abs(d) - sigma**-2 / 2)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def label_losses(x, labels, ignored=None):
    index = np.expand_dims(np.where(labels == ignored, 0, labels).astype(int), 1)
    return -np.log(np.take_along_axis(softmax(x), index, 1)[:, 0]) * (labels != ignored)
