"""The nets of models/ build, and each deploy net takes the weights that its solver trains."""

import numpy as np
import pytest
from google.protobuf import text_format

import caffe
from caffe import _trained
from caffe._zoo import cards
from caffe.proto import caffe_pb2
from support import ROOT


def on_noise(path, shape):
    """The text of a training net, with random inputs in place of its databases."""
    net = text_format.Parse(path.read_text(), caffe_pb2.NetParameter())
    for layer in net.layer:
        if layer.type == "Data":
            layer.type = "DummyData"
            layer.ClearField("transform_param")
            for dims, filler in ((shape, "gaussian"), (shape[:1], "constant")):
                layer.dummy_data_param.shape.add().dim.extend(dims)
                layer.dummy_data_param.data_filler.add().type = filler
    return str(net)


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("lenet", (2, 1, 28, 28), 431_080),
        ("resnet9", (2, 1, 28, 28), 2_439_114),
        ("resnet14", (2, 1, 28, 28), 696_042),
        ("resnet50", (2, 3, 64, 64), 25_557_032),
    ],
)
def test_a_step_of_the_solver_reaches_the_deploy_net(tmp_path, name, shape, parameters):
    folder = ROOT / "models" / name
    settings = caffe_pb2.SolverParameter()
    text_format.Parse((folder / "solver.prototxt").read_text(), settings)
    (tmp_path / "net.prototxt").write_text(on_noise(ROOT / settings.net, shape))
    settings.net = "net.prototxt"
    # Noise has no records to count.
    counted = ("epochs", "warmup_epochs", "test_interval_epochs", "test_whole_set")
    for field in ("precision", *counted):
        settings.ClearField(field)
    settings.max_iter = settings.max_iter or 100
    (tmp_path / "solver.prototxt").write_text(str(settings))
    solver = caffe.get_solver("solver.prototxt")
    solver.step(1)

    deploy = caffe.Net(str(folder / "deploy.prototxt"), caffe.TEST)
    assert list(deploy.params) == list(solver.net.params)
    deploy.share_with(solver.net)
    learnt = [blobs for layer, blobs in deploy.params.items() if not layer.endswith("_norm")]
    assert sum(blob.count for blobs in learnt for blob in blobs) == parameters
    deploy.blobs["data"].reshape(*shape)
    np.testing.assert_allclose(deploy.forward()["prob"].sum(axis=1), [1, 1], rtol=1e-4)


# Those of the published nets, less BatchNorm's statistics.
ZOO_PARAMETERS = {
    "alexnet": 60_965_224,
    "caffenet": 60_965_224,
    "googlenet": 6_998_552,
    "mobilenet": 4_231_976,
    "mobilenet_v2": 3_505_960,
    "resnet18": 11_689_512,
    "resnet50": 25_557_032,
    "resnet50_msra": 25_557_096,
    "squeezenet": 1_235_496,
    "vgg16": 138_357_544,
}


@pytest.mark.parametrize("name", cards.catalogue())
def test_the_zoos_nets_have_the_published_size(name):
    model = _trained.open_trained(name)
    deploy = caffe.Net(model.deploy, caffe.TEST)
    assert deploy.blobs["prob"].count == 1000
    assert deploy.blobs["data"].width == model.reader.transform_param.crop_size
    learnt = [layer.blobs for layer in deploy.layers if layer.type != "BatchNorm"]
    assert sum(blob.count for blobs in learnt for blob in blobs) == ZOO_PARAMETERS[name]
    training = caffe.read_net(model.deploy.with_name("train_val.prototxt"))
    assert [layer.name for layer in training.layer[2:-3]] == [
        layer.name for layer in model.definition.layer[1:-1]
    ]
