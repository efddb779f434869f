"""Exports in int8 and fp16, for older opsets, and with their preprocessing."""

import json
from pathlib import Path

import numpy as np
import pytest

import caffe
from onnx_support import assert_agrees, exported, one_layer, onnx
from support import assert_close
from zoo_support import (
    classified,
    command,
    refusal,
    write_image,
    write_photos,
    write_residual_model,
)

runtime = pytest.importorskip("onnxruntime")


def run_model(path, pictures):
    return runtime.InferenceSession(path).run(None, {"data": pictures})[0]


@pytest.mark.parametrize(
    "flags",
    [
        (),
        ("--transform", "torch"),
        ("--transform", "scale: 0.01", "--rgb"),
        ("--transform", "mean_file: 'mean' crop_size: 8 scale: 0.01"),
    ],
)
@pytest.mark.parametrize("size", [(37, 23), (5, 7), (20, 31)])
def test_a_model_with_its_preprocessing_gives_classifys_scores(capfd, flags, size):
    write_residual_model()
    mean = np.random.default_rng(1).uniform(0, 255, (1, 3, 11, 10))
    Path("mean").write_bytes(caffe.io.array_to_blobproto(mean).SerializeToString())
    rgb = write_image("a.png", size=size)
    command("export", "--model", "model", "--preprocess", "--opset", 11, *flags, "--output", "m")
    rows = classified(capfd, "--model", "model", "--top", 5, *flags, "a.png")
    expected = [p for _, p, _ in sorted(rows, key=lambda row: row[2])]
    assert_close(run_model("m", np.stack([rgb, rgb])), [expected] * 2, 2e-4)


def test_labels_and_preprocessing_go_there_and_back(capfd):
    write_residual_model()
    write_image("a.png")
    command("export", "--model", "model", "--transform", "torch", "--output", "m")
    entries = {entry.key: json.loads(entry.value) for entry in onnx.load("m").metadata_props}
    assert entries["caffe.labels"] == [f"class {index}" for index in range(5)]
    assert entries["caffe.preprocessing"]["channels"] == "RGB"
    assert entries["caffe.preprocessing"]["mean_value"] == [123.675, 116.28, 103.53]
    command("import", "--model", "m", "--output", "back")
    before = classified(capfd, "--model", "model", "--transform", "torch", "a.png")
    assert classified(capfd, "--model", "back", "a.png") == before


@pytest.mark.parametrize("text", ["[", "3", '{"channels": "BGR", "mean_file": "/etc/passwd"}'])
def test_damaged_metadata_are_left_out(capfd, text):
    write_residual_model()
    model = caffe.onnx.export_net("model").model
    onnx.helper.set_model_props(model, {"caffe.preprocessing": text})
    onnx.save(model, "m")
    command("import", "--model", "m", "--output", "back")
    assert "metadata are left out" in capfd.readouterr().err
    assert "transform_param" not in Path("back/deploy.prototxt").read_text()


@pytest.mark.parametrize("bits", [7, 8])
def test_int8_goes_there_and_back(bits):
    write_residual_model()
    write_photos(count=8)
    flags = "--max_loss", 100, "--weight_bits", bits, "--output", "q"
    command("quantize", "--model", "model", "--data", "photos", *flags)
    command("export", "--model", "q", "--output", "m")
    assert Path("m").stat().st_size < 0.35 * Path("model/tiny.caffemodel").stat().st_size
    x = np.random.default_rng(0).uniform(-2, 2, (4, 3, 8, 8)).astype(np.float32)
    ours = caffe.Net("q")(x)
    assert_close(run_model("m", x), ours, 0.01)
    came = caffe.onnx.import_net("m")
    kinds = [(x.type, x.weight_quantization) for x in came.definition.layer]
    original = caffe.read_net("q/deploy.prototxt").layer
    assert [each for each in kinds if each[1].ByteSize() or each[0] == "Quantize"] == [
        (x.type, x.weight_quantization)
        for x in original
        if x.HasField("weight_quantization") or x.type == "Quantize"
    ]
    assert_close(came.net(x), ours, 0.01)
    assert "before opset 13" in refusal("export", "--model", "q", "--opset", 11, "--output", "m")


def test_signed_codes_are_imported():
    model = onnx.parser.parse_model("""<ir_version: 7, opset_import: ["": 13]>
        net (float[N, 50] x) => (float[N, 50] y, float[N, 50] z)
        <float scale = {0.01}, float other = {0.03}, int8 zero = {-7}> {
          codes = QuantizeLinear(x, scale, zero)
          y = DequantizeLinear(codes, scale, zero)
          z = DequantizeLinear(codes, other)
        }""")
    assert_agrees(caffe.onnx.import_net(model), batch=3)


def test_fp16_halves_the_model():
    write_residual_model()
    whole, half = (caffe.onnx.export_net("model", precision=p) for p in ("fp32", "fp16"))
    onnx.checker.check_model(half.model, full_check=True)
    assert half.model.ByteSize() < 0.55 * whole.model.ByteSize()
    assert [node.op_type for node in half.model.graph.node].count("Cast") == 2
    assert_agrees(half, batch=3, tolerance=0.01)


@pytest.mark.parametrize("opset", [11, 12])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Softmax", ""),
        ("Softmax", "softmax_param { axis: 3 }"),
        ("Normalize", ""),
        ("Reduction", "reduction_param { axis: 2 }"),
        ("ArgMax", "argmax_param { axis: 1 }"),
        ("Interp", "interp_param { zoom_factor: 2 }"),
        ("Upsample", "upsample_param { scale: 2 }"),
        ("Formula", "formula_param { expression: '(x <= 0.5) + round(3 * x)' }"),
    ],
)
def test_older_opsets(opset, kind, settings):
    conversion = exported(one_layer(kind, settings), opset=opset)
    assert conversion.model.opset_import[0].version == opset
    onnx.checker.check_model(conversion.model, full_check=True)
    assert_agrees(conversion, batch=3)
