import copy
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe import layers as L
from caffe import params as P


def wiring(net):
    return [(layer.name, list(layer.bottom), list(layer.top)) for layer in net.layer]


def test_names_in_place_and_layers_without_tops():
    n = caffe.NetSpec()
    n.data, n["label"] = L.DummyData(ntop=2)
    n.conv = L.Convolution(n.data)
    n.relu = L.ReLU(n.conv, in_place=True)
    n.pool = L.Pooling(L.ReLU(L.ReLU(n.relu), in_place=True), name="chosen")
    n.quiet = L.Silence(n.label, ntop=0)
    assert wiring(n.to_proto()) == [
        ("data", [], ["data", "label"]),
        ("conv", ["data"], ["conv"]),
        ("relu", ["conv"], ["conv"]),
        ("ReLU1", ["conv"], ["ReLU1"]),
        ("ReLU2", ["ReLU1"], ["ReLU1"]),
        ("chosen", ["ReLU1"], ["pool"]),
        ("quiet", ["label"], []),
    ]
    assert wiring(n.conv.to_proto())[1] == ("Convolution1", ["DummyData1"], ["Convolution1"])


def test_fields_find_their_place():
    top = L.Deconvolution(
        num_output=np.int64(3),
        kernel_size=(2, 4),
        stride=2,
        pad=np.array([0, 1]),
        bias_term=0,
        weight_filler={"type": "xavier"},
        param=[{"lr_mult": 2}, caffe.proto.caffe_pb2.ParamSpec(name="b")],
        include={"phase": "TEST"},
    )
    expected = """layer { name: "Deconvolution1" type: "Deconvolution" top: "Deconvolution1"
        param { lr_mult: 2 } param { name: "b" } include { phase: TEST }
        convolution_param { num_output: 3 kernel_size: [2, 4] stride: 2 pad: [0, 1]
                            bias_term: false weight_filler { type: "xavier" } } }"""
    assert top.to_proto() == caffe.read_net(expected)
    data = L.Data(source=Path("db"), backend=P.Data.LMDB).to_proto().layer[0].data_param
    assert (data.source, data.backend) == ("db", 1)


def test_mistakes_are_named():
    with pytest.raises(AttributeError, match=r"ReLU1.*slope"):
        L.ReLU(slope=1).to_proto()
    with pytest.raises(AttributeError, match=r"FillerParameter.*kind"):
        L.Convolution(weight_filler={"kind": 1}).to_proto()
    with pytest.raises(ValueError, match=r"MEAN.*AVE"):
        L.Pooling(pool="MEAN").to_proto()
    with pytest.raises(TypeError, match="bottom 0"):
        L.ReLU("data")


def test_spec_behaves_as_an_ordinary_object():
    n = caffe.NetSpec()
    n.a = L.Input()
    assert hasattr(n, "a") and not hasattr(n, "b") and "a" in n
    assert copy.deepcopy(n).to_proto() == n.to_proto()
    del n["a"]
    with pytest.raises(KeyError):
        n["a"]


def test_depth_is_not_limited_by_recursion():
    top = L.Input()
    for _ in range(3000):
        top = L.ReLU(top, in_place=True)
    assert len(top.to_proto().layer) == 3001
