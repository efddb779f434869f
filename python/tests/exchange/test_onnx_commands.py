import sys
from pathlib import Path

import numpy as np
import pytest

import caffe
import zoo_support
from support import ROOT, random, run

onnx = pytest.importorskip("onnx")

LENET = ROOT / "models/lenet/deploy.prototxt"


def command(*words, status=0, path=()):
    return run(sys.executable, "-m", "caffe", *words, status=status, path=path)


@pytest.fixture
def lenet():
    net = caffe.Net(LENET, caffe.TEST)
    for blobs in net.params.values():
        for blob in blobs:
            blob.data[...] = random(*blob.shape) / 20
    net.save("lenet.caffemodel")
    return net


def test_there_and_back(lenet):
    pytest.importorskip("onnxruntime")
    there = command("export", "--model", LENET, "--weights=lenet.caffemodel", "--output=net.onnx")
    assert "data: batch x 1 x 28 x 28" in there.stdout
    assert "ONNX Runtime gives the same outputs" in there.stdout
    back = command("import", "--model=net.onnx", "--output=back/net")
    assert "On 2x1x28x28 noise, ONNX Runtime gives the same outputs" in back.stdout

    net = caffe.Net("back/net/deploy.prototxt", caffe.TEST, weights="back/net/weights.caffemodel")
    image = random(1, 1, 28, 28)
    expected = lenet.forward_all(data=image)["prob"]
    np.testing.assert_allclose(net.forward(data=image)["prob"], expected, rtol=1e-5)

    Path("back/net/deploy.prototxt").write_text("edited")
    again = command("import", "--model=net.onnx", "--output=back/net", status=1)
    assert "give --overwrite" in again.stderr
    assert Path("back/net/deploy.prototxt").read_text() == "edited"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["import", "--model=lenet.caffemodel", "--output=out"], "is not an ONNX model"),
        (["import", "--model=none.onnx", "--output=out"], "none.onnx: No such file"),
        (["import", "--model=a", "--output=out", "--shape=1,2"], "is not like data=1,3,224,224"),
        (
            ["export", "--model", LENET, "--weights=lenet.caffemodel", "--output=lenet.caffemodel"],
            "would replace lenet.caffemodel",
        ),
    ],
)
def test_bad_input_ends_in_one_line(lenet, words, message):
    (line,) = command(*words, status=1).stderr.splitlines()
    assert message in line
    assert not Path("out").exists()


def test_missing_package_is_named(tmp_path):
    Path("onnx.py").write_text("raise ImportError")
    done = command("export", "--model", LENET, "--output=net.onnx", status=1, path=[tmp_path])
    assert "pip install onnx" in done.stderr


def test_disagreement_is_an_error():
    pytest.importorskip("onnxruntime")
    from caffe._commands._onnx import check
    from onnx_support import exported

    conversion = exported(LENET, outputs=["conv1"])
    conversion.net.params["conv1"][1].data[0] += 1
    with pytest.raises(caffe.Error, match='"conv1" differs in ONNX Runtime'):
        check(conversion)


def test_outputs_near_zero_need_agree_only_absolutely():
    pytest.importorskip("onnxruntime")
    from onnx_support import model

    conversion = caffe.onnx.import_net(model("s = Add(x, c) y = Sigmoid(s)", c=-14.0))
    assert conversion.differences()["y"] < 1e-3


@pytest.mark.parametrize("name", ["lenet.prototxt", "deploy.prototxt", "lenet_deploy.prototxt"])
def test_export_takes_the_weights_beside_the_net(lenet, name):
    Path(name).write_text(LENET.read_text())
    zoo_support.command("export", "--model", name, "--output=net.onnx", "--nocheck")
    stored = [onnx.numpy_helper.to_array(each) for each in onnx.load("net.onnx").graph.initializer]
    assert any(np.array_equal(each, lenet.params["conv1"][0].data) for each in stored)


def test_export_replaces_only_an_onnx_model(lenet):
    words = ("export", "--model", LENET, "--weights=lenet.caffemodel", "--nocheck", "--output")
    for _ in range(2):
        zoo_support.command(*words, "model")
    lenet.save("other.caffemodel")
    Path("notes").write_text("mine")
    Path("link.onnx").symlink_to("notes")
    for name in ("other.caffemodel", "notes", "link.onnx"):
        before = Path(name).read_bytes()
        assert "is not an ONNX model" in zoo_support.refusal(*words, name)
        assert Path(name).read_bytes() == before
