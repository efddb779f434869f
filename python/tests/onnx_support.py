"""What the tests of export and import share."""

import importlib

import numpy as np
import pytest

import caffe

onnx = pytest.importorskip("onnx")
importlib.import_module("caffe.onnx")

IMAGE = (2, 4, 7, 6)


def assert_agrees(conversion, batch=None, inputs=None, tolerance=2e-5):
    """On normal noise, but for the `inputs` that are given as functions of their shape."""
    pytest.importorskip("onnxruntime")
    noise = np.random.default_rng(1)
    feed = {
        name: (inputs or {}).get(name, noise.standard_normal)(shape)
        for name, shape in conversion.input_shapes(batch).items()
    }
    ours, theirs = conversion.run_both(feed)
    for name, expected in theirs.items():
        assert ours[name].shape == expected.shape, name
        assert np.isfinite(expected).all(), name
        scale = np.abs(expected).max()
        np.testing.assert_allclose(ours[name], expected, rtol=0, atol=tolerance * scale)
    assert any(np.ptp(values) for values in theirs.values())


def exported(prototxt, **options):
    """With positive weights, so that they may be variances."""
    net = caffe.Net(prototxt, caffe.TEST)
    noise = np.random.default_rng(2)
    for name, blobs in net.params.items():
        least = 0.5 if net.layer_dict[name].type in ("BatchNorm", "BN") else -1
        for blob in blobs:
            blob.data[...] = noise.uniform(least, 1, tuple(blob.shape))
    return caffe.onnx.export_net(prototxt, net, **options)


def assert_exports(prototxt):
    """As a valid model, which agrees with the net at another batch size."""
    conversion = exported(prototxt)
    onnx.checker.check_model(conversion.model, full_check=True)
    assert conversion.input_shapes(3) != conversion.input_shapes()
    assert_agrees(conversion, batch=3)


def one_layer(kind, settings="", shapes=(IMAGE,), tops=1):
    """A prototxt in which that layer reads the inputs x0, x1, ... and writes y0, y1, ..."""
    inputs = "".join(
        f'input: "x{index}" input_shape {{ dim: {list(shape)} }}\n'
        for index, shape in enumerate(shapes)
    )
    ends = [f'bottom: "x{index}"' for index in range(len(shapes))]
    ends += [f'top: "y{index}"' for index in range(tops)]
    return f'{inputs}layer {{ name: "it" type: "{kind}" {" ".join(ends)} {settings} }}\n'


def model(body, opset=18, x="N, 4, 7, 6", outputs="y", **constants):
    """`body` is in ONNX's text format. A constant is an array, a list of integers, a number, or a
    tuple: the shape of positive noise."""
    listed = ", ".join(f"float[] {name}" for name in outputs.split())
    head = f'<ir_version: 9, opset_import: ["" : {opset}]> net (float[{x}] x) => ({listed})'
    made = onnx.parser.parse_model(f"{head} {{ {body} }}")
    noise = np.random.default_rng(3)
    for name, value in constants.items():
        array = noise.uniform(0.2, 1, value) if isinstance(value, tuple) else np.array(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return made


def losses(prototxt, weights, batch=8, steps=20, rate=1e-4):
    """Trains on one batch of noise, and returns the first loss and the last."""
    net = caffe.read_net(prototxt)
    images, scores = net.layer[0].top[0], net.layer[-1].top[0]
    net.layer[0].input_param.shape[0].dim[0] = batch
    net.layer.add(name="label", type="Input", top=["label"]).input_param.shape.add(dim=[batch])
    net.layer.add(name="loss", type="SoftmaxWithLoss", bottom=[scores, "label"], top=["loss"])
    settings = f'type: "Adam" base_lr: {rate} momentum: 0.9 lr_policy: "fixed" random_seed: 1'
    solver = caffe.get_solver(settings, net=net)
    solver.net.copy_from(weights)
    solver.net.set_lean()
    blobs = solver.net.blobs
    blobs[images].data[...] = np.random.default_rng(0).standard_normal(tuple(blobs[images].shape))
    blobs["label"].data[...] = np.arange(batch) % 10
    solver.step(1)
    first = blobs["loss"].data.item()
    solver.step(steps - 1)
    return first, blobs["loss"].data.item()
