"""The examples of the Predictor and of the C API, built against the installed package."""

import re
from pathlib import Path

import pytest

import caffe
from install_support import build_project, needs_cmake, run
from support import ROOT, random

pytestmark = needs_cmake

DEPLOY = """
input: "data" input_shape { dim: 10 dim: 2 dim: 6 dim: 8 }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param {
        num_output: 4 kernel_size: 3 weight_filler { type: "gaussian" std: 0.3 } } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
        inner_product_param { num_output: 7 weight_filler { type: "gaussian" std: 0.1 } } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"""


@pytest.mark.parametrize(("example", "count"), [("predictor", 8), ("c_api", 1)])
def test_an_example_agrees_with_pycaffe(example, count, prefix, tmp_path):
    build_project(ROOT / "examples" / example, "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    Path("deploy.prototxt").write_text(DEPLOY)
    net = caffe.Net("deploy.prototxt", caffe.TEST)
    net.save("net.caffemodel")
    images = random(10, 2, 6, 8)
    scores = net.forward(data=images)["prob"][:count]
    files = [f"{index}.f32" for index in range(count)]
    for image, file in zip(images, files, strict=False):
        image.tofile(file)

    program = tmp_path / "build" / "predict"
    done = run(program, "deploy.prototxt", "net.caffemodel", *files, GLOG_minloglevel=0)
    answers = re.findall(r"class (\d+), score (\S+)", done.stdout)
    assert [int(best) for best, _ in answers] == list(scores.argmax(axis=1))
    assert [float(score) for _, score in answers] == pytest.approx(scores.max(axis=1), rel=1e-4)
    assert done.stderr == ""
    assert (
        "missing.caffemodel"
        in run(program, "deploy.prototxt", "missing.caffemodel", files[0], status=1).stderr
    )


@pytest.mark.parametrize("header", ["predictor.hpp", "c_api.h"])
def test_a_header_needs_only_the_standard_library(header, prefix):
    source = prefix / "include" / "caffe" / header
    words = ["c++", "-std=c++20", "-x", "c++", f"-I{prefix / 'include'}", source]
    run(*words, "-fsyntax-only")
    assert not re.search("protobuf|boost|glog|gflags|/cuda", run(*words, "-M").stdout)
