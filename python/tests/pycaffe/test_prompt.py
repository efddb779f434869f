"""What makes pycaffe pleasant at a prompt and in a notebook."""

import copy
import os
import pickle
import pydoc
import subprocess
import sys

import numpy as np
import pytest

import caffe
from caffe import layers as L
from support import MLP, ONE_WEIGHT, ROOT, assert_close, mlp, random


class Named(caffe.Net):
    def __init__(self, labels):
        self.labels = labels
        super().__init__(MLP, caffe.TEST)


def log_of(code, *flags):
    environment = {name: value for name, value in os.environ.items() if "GLOG" not in name}
    done = subprocess.run(
        [sys.executable, *flags],
        input=f"import caffe\n{code}\n",
        env=environment | {"PYTHONPATH": str(ROOT / "python")},
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stderr


def test_reprs_say_what_things_are():
    solver = caffe.get_solver({"base_lr": 0.5, "lr_policy": "fixed", "max_iter": 1000}, ONE_WEIGHT)
    solver.step()
    assert repr(mlp()) == "<Net TRAIN, 4 layers, 26 parameters: x (2x3) -> y (2x2)>"
    assert repr(solver) == (
        "<SGDSolver at iteration 1 of 1,000, base_lr 0.5, loss 4.5; "
        "TRAIN, 3 layers, 1 parameter: -> loss>"
    )
    spec = caffe.NetSpec()
    spec.x = L.Input(shape={"dim": [1]})
    spec.y = L.ReLU(spec.x)
    assert (repr(spec), repr(spec.y)) == ("<NetSpec of 2 tops: x, y>", "<Top 0 of a ReLU layer>")


def test_tables_have_a_row_for_each_layer_and_keep_names_as_text():
    spec = caffe.NetSpec()
    spec.x = L.Input(shape={"dim": [2, 3]})
    spec["<b>"] = L.InnerProduct(spec.x, num_output=4)
    spec.z = L.ReLU(spec.x)
    solver = caffe.get_solver({"base_lr": 0.5, "lr_policy": "fixed", "net_param": spec})
    for table in (spec._repr_html_(), solver.net._repr_html_(), solver._repr_html_()):
        assert table.count("<tr>") == 4
        assert "&lt;b&gt;" in table
        assert "<b>" not in table


def test_a_blob_is_an_array():
    blob = mlp().params["fc1"][0]
    np.asarray(blob)[0, 0] = 7
    np.array(blob)[0, 1] = 7
    assert (blob.data[0, :2] == 7).tolist() == [True, False]
    assert np.asarray(blob, dtype=np.float64).dtype == np.float64


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_net_can_be_pickled(device, clone):
    net, x = Named(["a", "b"]), random(5, 3)
    net.set_lean()
    net.pin("hidden")
    y = net(x)
    twin = clone(net)
    net.params["fc1"][0].data[...] = 0
    assert (type(twin), twin.labels) == (Named, ["a", "b"])
    assert_close(twin.forward(x=x)["y"], y)
    assert twin.blobs["hidden"].data.any()
    with pytest.raises(caffe.Error, match="lean"):
        _ = twin.blobs["active"].data
    assert twin.backward(y=np.ones((5, 2)))["x"].any()


def test_a_pickle_keeps_the_state_and_names_only_the_public_class():
    staged = 'layer { name: "a" type: "AbsVal" bottom: "y" top: "a" include { stage: "s" } }'
    pickled = pickle.dumps(caffe.Net(MLP + staged, caffe.TEST, stages=["s"]))
    assert b"_wrappers" not in pickled
    assert pickle.loads(pickled).outputs == ["a"]


def test_a_dict_names_its_wrong_field():
    with pytest.raises(AttributeError, match="SolverParameter has no field named 'baselr'"):
        caffe.get_solver({"baselr": 0.1}, ONE_WEIGHT)


def test_help_lists_a_layers_fields():
    text = pydoc.render_doc(L.Convolution, renderer=pydoc.plaintext)
    for line in (
        "group: uint32 = 1",
        "Splits the input and output channels",
        "kernel_size: one or more of uint32",
        "weight_filler: dict, a FillerParameter",
        "engine: DEFAULT | CAFFE | CUDNN = DEFAULT",
    ):
        assert line in text
    assert all(name in getattr(L, name).__doc__ for name in dir(L))


def test_only_a_script_gets_the_set_up_log():
    settings = {"base_lr": 0.1, "lr_policy": "fixed", "display": 1}
    code = f"net = caffe.Net({MLP!r}, 0); caffe.get_solver({settings}, {ONE_WEIGHT!r}).step()"
    assert "Creating layer fc1" in log_of(code)
    at_prompt = log_of(code, "-i")
    assert "Creating layer" not in at_prompt
    assert "Iteration 0" in at_prompt


def test_weights_that_are_all_zero_are_pointed_out_once():
    unfilled = MLP.replace('weight_filler { type: "gaussian" }', "")
    run = "net.forward(); net.forward()"
    loaded = f"net = caffe.Net({unfilled!r}, 1); net.params['fc2'][0].data[1] = 1; {run}"
    assert log_of(f"net = caffe.Net({unfilled!r}, 1); {run}").count("All weights of the TEST") == 1
    assert "All weights" not in log_of(loaded)
