"""`reinit_mismatched`: weights go into a net whose head has another shape and the same name."""

from pathlib import Path

import pytest

import caffe
from caffe.proto import caffe_pb2
from support import BUILD, run

NET = """
layer { name: "x" type: "DummyData" top: "x" dummy_data_param { shape { dim: 1 dim: %d } } }
layer { name: "head" type: "InnerProduct" bottom: "x" top: "head"
        inner_product_param { num_output: %d weight_filler { value: %d } } }
layer { name: "body" type: "InnerProduct" bottom: "x" top: "body"
        inner_product_param { num_output: 4 weight_filler { value: %d } } }
"""
NEW = NET % (3, 2, 7, 7)
SOLVER = 'net: "new.prototxt" base_lr: 0 lr_policy: "fixed" max_iter: 1 snapshot_prefix: "run"'


@pytest.fixture(autouse=True)
def old_weights(fresh_state):
    old = caffe.Net(NET % (3, 5, 1, 1), caffe.TEST)
    old.save("old.caffemodel")
    old.save_hdf5("old.h5")
    Path("new.prototxt").write_text(NEW)
    Path("solver.prototxt").write_text(SOLVER)


def head_and_body(net):
    return [set(net.params[name][0].data.flat) for name in ("head", "body")]


@pytest.mark.parametrize("source", ["old.caffemodel", "old.h5", "message"])
def test_copy_from_skips_the_head_only_on_request(source):
    if source == "message":
        source = caffe_pb2.NetParameter.FromString(Path("old.caffemodel").read_bytes())
    net = caffe.Net(NEW, caffe.TEST)
    with pytest.raises(caffe.Error, match=r"stored as 5x3, .* 2x3; .*reinit_mismatched"):
        net.copy_from(source)
    assert head_and_body(net) == [{7}, {7}]
    net.copy_from(source, reinit_mismatched=True)
    assert head_and_body(net) == [{7}, {1}]


def test_weights_of_which_nothing_fits_are_still_an_error():
    net = caffe.Net(NET % (9, 2, 7, 7), caffe.TEST)
    with pytest.raises(caffe.FileError, match="no weights that fit"):
        net.copy_from("old.caffemodel", reinit_mismatched=True)


def test_the_solvers_field_and_caffe_train():
    solver = caffe.get_solver(f'{SOLVER} weights: "old.caffemodel" reinit_mismatched: true')
    assert head_and_body(solver.net) == [{7}, {1}]
    weights = caffe.train("solver.prototxt", weights="old.caffemodel", reinit_mismatched=True)
    assert head_and_body(caffe.Net(NEW, weights, caffe.TEST)) == [{7}, {1}]


def test_the_flag():
    train = (BUILD / "tools/caffe", "train", "--solver=solver.prototxt", "--weights=old.caffemodel")
    assert "reinit_mismatched" in run(*train, status=1).stderr
    assert 'Layer "head" starts afresh' in run(*train, "--reinit_mismatched").stderr
    assert head_and_body(caffe.Net(NEW, "run_iter_1.caffemodel", caffe.TEST)) == [{7}, {1}]
