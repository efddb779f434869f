import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import caffe
from caffe import draw
from support import ROOT, run

pytest.importorskip("pydot")

NET = r"""
layer { name: "feed" type: "Data" top: "a:b" include { phase: TRAIN } data_param { batch_size: 8 } }
layer { name: "c \"1\" {x|<y>}\\" type: "Convolution" bottom: "a:b" top: "node" param { lr_mult: 2 }
        convolution_param { num_output: 5 kernel_h: 3 kernel_w: 1 stride: 2 } }
layer { name: "check" type: "Accuracy" bottom: "node" top: "score" exclude { phase: TRAIN } }
"""


def test_labels():
    feed, conv, _ = caffe.read_net(NET).layer
    label = draw.get_layer_label(conv, "TB", display_lrm=True)
    assert label.endswith('(Convolution) kernel size: 3x1 stride: 2 pad: 0 lr_mult: 2"')
    assert (draw.get_edge_label(feed), draw.get_edge_label(conv)) == ("Batch 8", "5")
    assert draw.get_layer_lr_mult(conv) == (2, None)


@pytest.mark.parametrize(("phase", "nodes"), [(None, 6), (caffe.TRAIN, 4), (caffe.TEST, 5)])
def test_phase_leaves_layers_out(phase, nodes):
    assert len(draw.get_pydot_graph(caffe.read_net(NET), "LR", phase=phase).get_nodes()) == nodes


@pytest.mark.skipif(shutil.which("dot") is None, reason="no Graphviz")
@pytest.mark.parametrize(
    "name", ["<script>x</script>", "&lt;b&gt;", r"\\N", r"a\"]; b [URL=\"x", r"\001z"]
)
def test_names_stay_text(name):
    net = caffe.read_net(f'name: "{name}" layer {{ name: "{name}" type: "Input" top: "{name}" }}')
    picture = ElementTree.fromstring(draw.draw_net(net, "LR", "svg"))
    texts = [each.text.strip() for each in picture.findall(".//{*}text")]
    assert sorted(texts) == sorted([net.name.lstrip("\1")] * 2 + ["(Input)"])
    assert picture.find(".//{*}script") is None and picture.find(".//{*}a") is None


def test_name_that_is_not_utf8_is_drawn():
    net = caffe.read_net(r'layer { name: "caf\351" type: "Input" top: "x" }')
    assert "caf\ufffd" in draw.draw_net(net, "LR", "gv").decode()


@pytest.mark.skipif(shutil.which("dot") is None, reason="no Graphviz")
def test_script_draws_names_as_they_are():
    Path("net.prototxt").write_text(NET)
    run(ROOT / "python/draw_net.py", "net.prototxt", "net.svg", "--phase=TRAIN")
    texts = {text.strip() for text in ElementTree.parse("net.svg").getroot().itertext()}
    assert {'c "1" {x|<y>}\\', "a:b", "node", "Batch 8"} <= texts and "check" not in texts
