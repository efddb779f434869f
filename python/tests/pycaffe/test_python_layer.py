import gc
import weakref
from pathlib import Path

import numpy as np
import pytest

import caffe
import sample_layers
from caffe import layers as L
from support import BUILD, ROOT, assert_close, random, run


def spec(layer, text="", module="sample_layers"):
    n = caffe.NetSpec()
    n.x = L.Input(shape={"dim": [2, 3]})
    n.below = L.ReLU(n.x)
    n.own = L.Python(n.below, module=module, layer=layer, param_str=text)
    n.y = L.Power(n.own, scale=2)
    return f"force_backward: true\n{n.to_proto()}"


def train_with_the_tool(net, status):
    Path("solver.prototxt").write_text(
        f'net_param {{ {net} }} base_lr: 1 lr_policy: "fixed" max_iter: 1 snapshot_prefix: "run"'
    )
    command = BUILD / "tools" / "caffe", "train", "--solver=solver.prototxt"
    return run(*command, status=status, path=[ROOT / "python/tests"])


def test_forward_backward_and_parameters(device):
    net = caffe.Net(spec("Gain", "3"), caffe.TRAIN)
    for rows in (2, 5):
        x = random(rows, 3)
        net.blobs["x"].reshape(x.shape)
        net.clear_param_diffs()
        assert_close(net.forward(x=x)["y"], 6 * np.maximum(x, 0))
        assert_close(net.backward(y=np.ones_like(x))["x"], 6 * (x > 0))
        assert_close(net.params["own"][0].diff, 2 * np.maximum(x, 0).sum())


def test_net_lists_the_instance():
    net = caffe.Net(spec("Gain", "3"), caffe.TEST)
    layer = net.layer_dict["own"]
    assert isinstance(layer, sample_layers.Gain)
    assert (layer.type, layer.param_str_, layer.phase) == ("Python", "3", caffe.TEST)


def test_instance_goes_with_its_net_and_is_safe_beyond_it():
    net = caffe.Net(spec("Gain", "3"), caffe.TEST)
    watcher, bottom = weakref.ref(net.layers[2]), net.layers[2].bottom
    del net
    gc.collect()
    assert watcher() is None
    with pytest.raises(caffe.Error, match="no longer exists"):
        bottom.data.sum()


@pytest.mark.parametrize("method", ["setup", "reshape", "forward", "backward"])
def test_exception_arrives_as_itself(device, method):
    with pytest.raises(sample_layers.OwnError, match=method) as caught:
        net = caffe.Net(spec("Failing", method), caffe.TRAIN)
        net.forward()
        net.backward()
    assert caught.traceback[-1].name == "fail_in"


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        (spec("Gain", module="absent"), ModuleNotFoundError, "absent"),
        (spec("Absent"), AttributeError, "Absent"),
        (spec("OwnError"), caffe.NetError, "not a subclass"),
        (spec(""), caffe.NetError, "python_param"),
    ],
    ids=["module", "class", "base", "unnamed"],
)
def test_layer_that_cannot_be_made(text, error, words):
    with pytest.raises(error, match=words):
        caffe.Net(text, caffe.TEST)


def test_missing_backward_is_an_error_only_when_needed():
    net = caffe.Net(spec("ForwardOnly"), caffe.TEST)
    assert (net.forward()["y"] == 2 * caffe.TEST).all()
    with pytest.raises(NotImplementedError, match="ForwardOnly"):
        net.backward()


def test_tool_trains_python_layers():
    folder = ROOT / "examples" / "python_layer"
    command = BUILD / "tools" / "caffe", "train", f"--solver={folder / 'solver.prototxt'}"
    log = run(*command, path=[folder]).stderr
    losses = [float(line.split()[-1]) for line in log.splitlines() if ", loss = " in line]
    assert len(losses) == 5 and np.mean(losses[1:]) < 0.8 * losses[0]


@pytest.mark.parametrize("method", ["setup", "forward"])
def test_tool_prints_the_traceback(method):
    log = train_with_the_tool(spec("Failing", method), status=1).stderr
    for words in ('layer "own"', "Traceback", "sample_layers.py", f"trouble in {method}"):
        assert words in log
