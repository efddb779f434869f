"""`caffe summary`."""

import re
from pathlib import Path

import pytest

from support import BUILD, ROOT, run

CAFFE = BUILD / "tools/caffe"
BRANCHES = """
layer { name: "feed" type: "Data" top: "data" top: "label"
        data_param { source: "absent" backend: LMDB batch_size: 7 } }
layer { name: "a" type: "Convolution" bottom: "data" top: "a" param { name: "w" }
        convolution_param { num_output: 6 kernel_size: 3 group: 2 bias_term: false } }
layer { name: "b" type: "Convolution" bottom: "data" top: "b" param { name: "w" }
        convolution_param { num_output: 6 kernel_size: 3 group: 2 bias_term: false } }
layer { name: "sum" type: "Eltwise" bottom: "a" bottom: "b" top: "sum" }
layer { name: "bn" type: "BatchNorm" bottom: "sum" top: "sum" }
layer { name: "up" type: "Deconvolution" bottom: "sum" top: "up"
        convolution_param { num_output: 5 kernel_size: 2 stride: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "up" top: "fc"
        inner_product_param { num_output: 3 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""


def summary(model, *flags, status=0):
    if "layer" in str(model):
        Path("net").write_text(model)
        model = "net"
    done = run(CAFFE, "summary", "-logtostderr", "--model", model, *flags, status=status)
    return done.stderr if status else done.stdout


def rows(text):
    return {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}


def test_it_counts_each_layer():
    text = summary(BRANCHES, "--shape=2x4x8x8")
    table = rows(text)
    products = 2 * 6 * 6 * 6 * 2 * 9
    assert table["feed"][:3] == ["Data", "2x4x8x8,", "2"]
    assert table["a"][:4] == ["Convolution", "2x6x6x6", "108", f"{products:,}"]
    assert table["b"][2:4] == ["shared", f"{products:,}"]
    assert table["bn"] == ["BatchNorm", "2x6x6x6", "13"]
    assert table["up"][1:4] == ["2x5x12x12", "125", f"{2 * 36 * 6 * 5 * 4:,}"]
    assert table["fc"][2:4] == ["2,163", "4,320"]
    assert "2,409, of which 2,396 are learned" in text
    assert "28,512 in a forward pass, 14,256 for each of 2" in text
    assert "plit" not in text


def test_resnet_50_has_its_published_size():
    text = summary(ROOT / "models/resnet50/deploy.prototxt", "--shape=1,3,224,224")
    assert "of which 25,557,032 are learned" in text
    assert "4,089,184,256 in a forward pass" in text


def test_a_net_without_a_loss_is_summed_up_for_testing():
    net = 'layer { name: "feed" type: "AnnotatedData" top: ["x", "y"] include { phase: TEST } }'
    text = summary(net, "--shape=5x3x9x9")
    assert text.startswith("net in TEST")
    assert rows(text)["feed"][:3] == ["AnnotatedData", "5x3x9x9,", "1x1x5x8"]


def test_recurrent_layers_count_alike_however_they_run():
    net = """layer { name: "in" type: "Input" top: "x" top: "go" top: "fixed" top: "h" top: "c"
                input_param { shape { dim: 5 dim: 2 dim: 3 } shape { dim: 5 dim: 2 }
                   shape { dim: [2, 7] } shape { dim: [1, 2, 4] } shape { dim: [1, 2, 4] } } }
             layer { name: "kept" type: "LSTM" bottom: ["x", "go", "fixed"] top: "y"
                     recurrent_param { num_output: 4 } }
             layer { name: "exposed" type: "LSTM" bottom: ["x", "go", "fixed", "h", "c"]
                     top: ["z", "h2", "c2"]
                     recurrent_param { num_output: 4 expose_hidden: true } }"""
    table = rows(summary(net))
    assert table["kept"][-2] == table["exposed"][-2] == f"{16 * (3 + 4) * 10 + 16 * 7 * 2:,}"


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_the_planned_memory_is_what_a_pass_takes(phase):
    layers = BRANCHES.split("\n", 3)[3]
    feed = """layer { name: "feed" type: "Input" top: "data" top: "label"
        input_param { shape { dim: 64 dim: 4 dim: 20 dim: 20 } shape { dim: 64 } } }"""
    planned = re.search(r"as planned +([\d.]+)", summary(feed + layers, "--phase", phase))
    ran = run(CAFFE, "explain", "-logtostderr", "--model=net", "--phase", phase).stdout
    taken = re.findall(r"(?:values between steps|kept blobs, as fp32) +([\d.]+)", ran)
    assert float(planned[1]) == pytest.approx(sum(map(float, taken)), abs=0.02)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--shape=", "With --shape"),
        ("--shape=2x0x8", "give sizes from 1 up"),
        ("--shape=2x4x", "give sizes from 1 up"),
        ("--shape=2x4x8x8,lable=2", 'no input "lable"; did you mean "label"?'),
        ("--shape=data=2x3x8x8", 'layer "a" (Convolution): group is 2'),
    ],
)
def test_bad_input_is_named(flag, message):
    assert message in summary(BRANCHES, flag, status=1)
