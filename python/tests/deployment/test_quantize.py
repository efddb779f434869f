"""`caffe quantize`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe import layers as L
from support import assert_close
from zoo_support import (
    classified,
    command,
    refusal,
    write_image,
    write_model,
    write_photos,
    write_residual_model,
)

QUANTIZE = ("quantize", "--model", "model", "--data", "photos")


@pytest.fixture(autouse=True)
def photos(fresh_state):
    write_photos(count=8)
    return sorted(Path("photos").glob("*/*"))


def in_int8(folder="model_int8"):
    layers = caffe.read_net(f"{folder}/deploy.prototxt").layer
    return [layer.name for layer in layers if layer.HasField("weight_quantization")]


def size_of(folder):
    return next(Path(folder).glob("*.caffemodel")).stat().st_size


def test_the_model_is_a_quarter_the_size_and_needs_nothing_else(capfd, photos):
    write_residual_model()
    before = caffe.Predictor("model")(photos)
    command(*QUANTIZE, "--max_loss", 100)
    caffe.Net("model_int8")
    report, log = capfd.readouterr()
    assert "ignored" not in log
    assert in_int8() == ["stem", "wide", "narrow", "fc"]
    assert all(f"\n{name}\t" in report for name in in_int8())
    assert "of 24 images get fp32's label" in report
    assert size_of("model_int8") < 0.3 * size_of("model")
    assert "BatchNorm" not in Path("model_int8/deploy.prototxt").read_text()
    shutil.rmtree("model")
    Path("model_int8").rename("moved")
    after = caffe.Predictor("moved")(photos)
    assert 0 < np.abs(after - before).max() < 0.1 * np.ptp(before)
    ((_, probability, name),) = classified(capfd, "--model", "moved", photos[0])
    assert (name, probability) == (
        f"class {after[0].argmax()}",
        pytest.approx(after[0].max(), abs=1e-4),
    )


def test_a_layer_that_would_cost_too_much_stays_exact(capfd, photos):
    net = write_residual_model()
    # One huge channel, which the next layer ignores, leaves no codes for the others.
    net.params["wide"][1].data[0] = 1e4
    net.params["narrow"][0].data[:, 0] = 0
    net.save("model/tiny.caffemodel")
    command(*QUANTIZE, "--max_loss", 0.3)
    assert in_int8() == ["stem", "wide", "fc"]
    assert "fp32, as it would cost" in capfd.readouterr().out
    assert_close(caffe.Predictor("model_int8")(photos), caffe.Predictor("model")(photos), 0.03)


def test_what_cannot_be_quantised_is_named_and_kept(capfd, photos):
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 3, 8, 8]})
    n.up = L.Deconvolution(n.data, num_output=4, kernel_size=2, stride=2)
    n.map = L.Convolution(n.up, num_output=2, kernel_size=3)
    write_model(deploy=str(n.to_proto()))
    command(*QUANTIZE)
    report = capfd.readouterr().out
    assert "up\t-\tfp32, as Deconvolution has no int8 kernel" in report
    assert "The outputs differ from fp32's by" in report
    assert in_int8() == ["map"]
    del n.map
    write_model(deploy=str(n.to_proto()))
    assert '"up": Deconvolution' in refusal(*QUANTIZE, "--output", "other")


def test_fp16_only_halves_the_file(photos):
    write_residual_model()
    command("quantize", "--model", "model", "--precision", "fp16")
    assert 0.5 < size_of("model_fp16") / size_of("model") < 0.55
    assert in_int8("model_fp16") == []
    assert_close(caffe.Predictor("model_fp16")(photos), caffe.Predictor("model")(photos), 2e-3)


def test_a_mean_file_and_the_order_of_channels_go_with_the_model(capfd, photos):
    write_residual_model()
    mean = np.random.default_rng(1).uniform(0, 255, (1, 3, 10, 10))
    Path("mean").write_bytes(caffe.io.array_to_blobproto(mean).SerializeToString())
    flags = "--rgb", "--transform", "mean_file: 'mean' crop_size: 8 scale: 0.02"
    before = classified(capfd, "--model", "model", *flags, "photos")
    command(*QUANTIZE, *flags)
    Path("mean").unlink()
    after = classified(capfd, "--model", "model_int8", "photos")
    assert_close([row[1] for row in after], [row[1] for row in before], 0.03)


def test_bad_input_is_named_and_nothing_is_written(capfd, photos):
    write_model()
    for path in photos[:9]:
        path.write_text("no image")
    assert "needs 16 images, and better some hundred, but has 15" in refusal(*QUANTIZE)
    assert all(str(path) in capfd.readouterr().err for path in photos[:1])
    assert "--data is missing" in refusal("quantize", "--model", "model")
    assert "is not an empty folder" in refusal(*QUANTIZE, "--output", "model")
    assert "--max_loss is nan" in refusal(*QUANTIZE, "--max_loss", "nan")
    assert not Path("model_int8").exists()
    write_image(photos[0])
    command(*QUANTIZE, "--max_loss", 100)
    assert "quantised already" in refusal("quantize", "--model", "model_int8", "--data", "photos")


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_layers_that_share_a_name_keep_their_own_weights(photos, precision):
    write_residual_model()
    expected, deploy = caffe.Predictor("model")(photos), Path("model/deploy.prototxt")
    weights = caffe.proto.caffe_pb2.NetParameter.FromString(
        Path("model/tiny.caffemodel").read_bytes()
    )
    for layer in weights.layer:
        layer.name = layer.name.replace("narrow", "wide")
    Path("model/tiny.caffemodel").write_bytes(weights.SerializeToString())
    deploy.write_text(deploy.read_text().replace('name: "narrow"', 'name: "wide"'))
    command(*QUANTIZE, "--precision", precision, "--output", "small")
    assert_close(caffe.Predictor("small")(photos), expected, 0.02)
