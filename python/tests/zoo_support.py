"""A tiny pretrained model and folders of images, for the tests of the zoo's commands."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from caffe import _commands
from caffe import layers as L

BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 6 kernel_size: 3 } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv"
        batch_norm_param { use_global_stats: true } }
layer { name: "bn_scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
        pooling_param { pool: AVE global_pooling: true } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
        inner_product_param { num_output: 5 } }
"""
INPUT = 'input: "data" input_shape { dim: 1 dim: 3 dim: 8 dim: 8 }'
SOFTMAX = 'layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }'
DEPLOY = INPUT + BODY + SOFTMAX
TRAIN_VAL = """
layer { name: "data" type: "Data" top: "data" include { phase: TRAIN }
        transform_param { scale: 7 } }
layer { name: "data" type: "Data" top: "data" include { phase: TEST }
        transform_param { crop_size: 8 mirror: true mean_value: [100, 110, 120] scale: 0.02 } }
"""
COLOURS = {"red": (220, 30, 30), "green things": (30, 220, 30), "blå 1": (30, 30, 220)}


def write_model(folder="model", deploy=DEPLOY):
    """Returns its net."""
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "deploy.prototxt").write_text(deploy)
    Path(folder, "train_val.prototxt").write_text(TRAIN_VAL)
    net = caffe.Net(f"{folder}/deploy.prototxt", caffe.TEST)
    generator = np.random.default_rng(0)
    for name, blobs in net.params.items():
        for blob in blobs:
            positive = name.startswith("bn")
            blob.data[...] = generator.uniform(0.5 if positive else -0.5, 1, tuple(blob.shape))
    net.save(f"{folder}/tiny.caffemodel")
    return net


def write_image(path, colour=(9, 99, 199), mode="RGB", size=(14, 11), seed=0):
    """Returns its pixels in RGB."""
    noise = np.random.default_rng(seed).integers(-25, 25, (size[1], size[0], 3))
    pixels = np.uint8(np.clip(noise + colour, 0, 255))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).convert(mode).save(path)
    return pixels


def write_photos(root="photos", count=5):
    for name, colour in COLOURS.items():
        for index in range(count):
            write_image(f"{root}/{name}/photo {index}.png", colour, seed=index)


def command(*words):
    _commands.main([str(word) for word in words])


def refusal(*words):
    """The message with which a command fails."""
    with pytest.raises(SystemExit) as failure:
        command(*words)
    return str(failure.value)


def classified(capfd, *words):
    """The rows of `caffe classify`: the path, probability and class."""
    capfd.readouterr()
    command("classify", *words)
    rows = [line.split("\t") for line in capfd.readouterr().out.splitlines()]
    return [(path, float(probability), name) for path, probability, name in rows]


def write_residual_model(folder="model"):
    """Likewise, with labels, a shortcut, and weights that keep the values in scale."""
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 3, 8, 8]})
    n.stem = L.Convolution(n.data, num_output=48, kernel_size=3, bias_term=False)
    n.bn = L.BatchNorm(n.stem, in_place=True)
    n.bn_scale = L.Scale(n.bn, bias_term=True, in_place=True)
    n.relu = L.ReLU(n.bn_scale, in_place=True)
    n.wide = L.Convolution(n.relu, num_output=64, kernel_size=3, pad=1)
    n.narrow = L.Convolution(L.ReLU(n.wide), num_output=48, kernel_size=3, pad=1)
    n.pool = L.Pooling(L.ReLU(L.Eltwise(n.relu, n.narrow)), pool="AVE", global_pooling=True)
    n.fc = L.InnerProduct(n.pool, num_output=5)
    n.prob = L.Softmax(n.fc)
    net = write_model(folder, str(n.to_proto()))
    for name in ("stem", "wide", "narrow", "fc"):
        weights = net.params[name][0].data
        weights[...] = (weights - 0.25) * 3 / np.sqrt(weights[0].size)
    net.save(f"{folder}/tiny.caffemodel")
    Path(folder, "labels.txt").write_text("".join(f"class {index}\n" for index in range(5)))
    return net
