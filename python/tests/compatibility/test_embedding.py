"""The examples of the Predictor and of the C API, built against the installed package."""

import re
from pathlib import Path

import pytest

import caffe
from install_support import build_project, classifier_layers, needs_cmake, run
from support import ROOT, random

pytestmark = needs_cmake

DEPLOY = """
input: "data" input_shape { dim: 10 dim: 2 dim: 6 dim: 8 }
""" + classifier_layers(conv_std=0.3)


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
