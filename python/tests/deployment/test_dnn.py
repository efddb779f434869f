"""`caffe.dnn`. Where OpenCV 4 is installed, its `cv2.dnn` is the reference."""

from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe import dnn
from support import ROOT, assert_close, random
from zoo_support import BODY, SOFTMAX, write_image, write_model

FILES = "model/deploy.prototxt", "model/tiny.caffemodel"
TRAINED = sorted(ROOT.parent.glob("shared/zoo/*/*.caffemodel"))


@pytest.fixture
def opencv():
    module = pytest.importorskip("cv2").dnn
    if not hasattr(module, "readNetFromCaffe"):
        pytest.skip("this OpenCV reads no Caffe models")
    return module


def test_results_go_by_layer_or_blob_and_are_copies():
    own, x = write_model(), random(2, 3, 9, 11)
    net = dnn.readNet(*reversed(FILES))
    assert net.getLayerNames() == ("conv", "bn", "bn_scale", "relu", "pool", "fc", "prob")
    assert net.getUnconnectedOutLayersNames() == ("prob",)
    reused = x.copy()
    net.setInput(reused)
    reused[...] = 0
    first = net.forward()
    before, after = net.forward(["bn_scale", "relu"])
    assert before.min() < 0
    assert_close(after, np.maximum(before, 0))
    net.setInput(x[:1] / 2 + 3, "data", 2, (3, 3, 3))
    assert_close(net.forward("prob"), first[:1])
    assert_close(first, own(x))


@pytest.mark.parametrize("source", ['input: "data"', 'layer { type: "Input" top: "data" }'])
def test_an_input_needs_no_shape_and_files_may_be_in_memory(source):
    own, x = write_model(), random(1, 3, 5, 6)
    weights = np.fromfile(FILES[1], np.uint8)
    net = dnn.readNetFromCaffe((source + BODY + SOFTMAX).encode(), weights)
    with pytest.raises(caffe.Error, match='call setInput for "data"'):
        net.forward()
    net.getLayer(net.getLayerId("fc")).blobs = [np.zeros((5, 6, 1, 1))]
    net.setInput(x)
    assert_close(net.forward("fc")[0], own.params["fc"][1].data)
    with pytest.raises(caffe.Error, match='no layer or blob named "fc9"'):
        net.forward("fc9")


def test_a_blob_is_planes_less_the_mean():
    image = write_image("a.png")
    blob = dnn.blobFromImage(image, 0.5, mean=(1, 2, 3), swapRB=True)
    assert_close(dnn.imagesFromBlob(blob)[0], (image[..., ::-1] - [1, 2, 3]) / 2)
    assert dnn.blobFromImages([image[..., 0]] * 2, size=(5, 4), crop=True).shape == (2, 1, 4, 5)
    with pytest.raises(ValueError, match="missing or empty"):
        dnn.blobFromImage(None)


def test_the_best_of_overlapping_boxes_is_kept():
    boxes = [(0, 0, 10, 10), (1, 1, 10, 10), (20, 0, 5, 5), (40, 0, 5, 5)]
    assert dnn.NMSBoxes(boxes, [0.8, 0.9, 0.6, 0.2], 0.5, 0.4).tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"size": (30, 20), "mean": (104, 177, 123), "swapRB": True},
        {"size": (224, 224), "mean": 127.5, "scalefactor": 1 / 127.5},
        {"size": (33, 50), "crop": True},
    ],
)
def test_blobs_are_opencvs(opencv, dtype, settings):
    image = write_image("a.png", size=(101, 67)).astype(dtype)
    for x in (image, image[..., 0].copy()):
        assert_close(dnn.blobFromImage(x, **settings), opencv.blobFromImage(x, **settings), 1e-4)


@pytest.mark.parametrize("options", [(), (0.9, 0), (1, 50)])
def test_suppression_is_opencvs(opencv, options):
    draw = np.random.default_rng(0)
    boxes, scores = draw.integers(1, 60, (300, 4)).tolist(), draw.random(300).tolist()
    ours, theirs = (x.NMSBoxes(boxes, scores, 0.2, 0.7, *options) for x in (dnn, opencv))
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("weights", TRAINED, ids=lambda path: path.stem)
def test_trained_models_give_opencvs_results(opencv, weights):
    (prototxt,) = [x for x in Path(weights.parent).glob("*.prototxt") if x.stem in weights.stem]
    arrays = np.load(weights.with_suffix(".expected.npz"))
    nets = [x.readNetFromCaffe(str(prototxt), str(weights)) for x in (dnn, opencv)]
    for net in nets:
        for name in (key for key in arrays if key.startswith("in:")):
            net.setInput(arrays[name].astype(np.float32), name[3:])
    assert nets[0].getLayerNames() == nets[1].getLayerNames()
    assert nets[0].getUnconnectedOutLayersNames() == nets[1].getUnconnectedOutLayersNames()
    assert_close(nets[0].forward(), nets[1].forward(), 1e-4)
    for ours, theirs in zip(
        *(x.forward(x.getUnconnectedOutLayersNames()) for x in nets), strict=True
    ):
        assert_close(ours, theirs, 1e-4)


def test_detections_come_best_first_in_a_table_of_one_size():
    net = dnn.readNetFromCaffe(b"""input: ["offsets", "scores", "priors"]
        layer { name: "out" type: "DetectionOutput" bottom: ["offsets", "scores", "priors"]
                top: "out" detection_output_param {
                    num_classes: 3 keep_top_k: 4 confidence_threshold: 0.5 } }""")
    net.setInput(np.zeros((1, 8)), "offsets")
    net.setInput([[[0, 0, 0.25, 0.25, 0.5, 0.5, 1, 1], [1] * 8]], "priors")
    net.setInput([[0, 0.6, 0, 0, 0, 0.9]], "scores")
    found = [[0, 2, 0.9, 0.5, 0.5, 1, 1], [0, 1, 0.6, 0, 0, 0.25, 0.25]]
    assert_close(net.forward(), [[found + [[0] * 7] * 2]])
    net.setInput(np.zeros((1, 6)), "scores")
    assert_close(net.forward(), np.zeros((1, 1, 4, 7)))
