"""Classifier and Detector, and the scripts around them."""

import csv
from pathlib import Path

import numpy as np
import pytest

import caffe
from support import ROOT, assert_close, run

Image = pytest.importorskip("PIL.Image")
pytest.importorskip("scipy")

# Its three scores are the means of the input's channels.
CHANNEL_MEANS = """
input: "data" input_shape { dim: 4 dim: 3 dim: 8 dim: 8 }
layer { name: "pool" type: "Pooling" bottom: "data" top: "pool"
        pooling_param { pool: AVE global_pooling: true } }
layer { name: "score" type: "InnerProduct" bottom: "pool" top: "score"
        inner_product_param { num_output: 3 } }
"""
MODEL = ("net.prototxt", "net.caffemodel")
FLAGS = ("--model_def=net.prototxt", "--pretrained_model=net.caffemodel")


@pytest.fixture(autouse=True)
def files(fresh_state):
    """The net, and an image whose left half is red and whose right half is blue."""
    Path("net.prototxt").write_text(CHANNEL_MEANS)
    net = caffe.Net("net.prototxt", caffe.TEST)
    net.params["score"][0].data[...] = np.eye(3)
    net.save("net.caffemodel")
    image = Image.new("RGB", (40, 20), (255, 0, 0))
    image.paste((0, 0, 255), (20, 0, 40, 20))
    image.save("halves.png")


def test_classifier_averages_ten_crops_or_takes_the_centre(device):
    net = caffe.Classifier(*MODEL, image_dims=(12, 12), raw_scale=10, channel_swap=(2, 1, 0))
    images = list(np.random.default_rng(0).random((5, 12, 12, 3)))
    crops = caffe.io.oversample(images, (8, 8)).reshape(5, 10, 64, 3)[..., ::-1] * 10
    assert_close(net.predict(images), crops.mean(axis=(1, 2)))
    assert_close(net.predict(images, oversample=False), crops[:, 4].mean(axis=1))


def test_detector_scores_each_window():
    windows = np.array([[0, 0, 10, 10], [5, 25, 20, 40]])
    red, blue = caffe.Detector(*MODEL).detect_windows([("halves.png", windows)])
    assert_close([red["prediction"], blue["prediction"]], [[1, 0, 0], [0, 0, 1]])
    assert (blue["filename"], list(blue["window"])) == ("halves.png", [5, 25, 20, 40])


def test_context_beyond_the_image_is_the_mean():
    net = caffe.Detector(*MODEL, mean=np.array([51, 102, 153]), raw_scale=255, context_pad=2)
    crop = net.crop(caffe.io.load_image("halves.png"), [0, 0, 7, 7])
    assert crop.shape == (8, 8, 3)
    assert_close([crop[1, 1], crop[2, 2]], [[0.2, 0.4, 0.6], [1, 0, 0]])
    with pytest.raises(ValueError, match="window"):
        net.crop(np.zeros((5, 5, 3)), [9, 9, 12, 12])


def test_classify_script():
    run(ROOT / "python/classify.py", ".", "out.npy", *FLAGS, "--ext=png", "--images_dim=8,8")
    assert_close(np.load("out.npy"), [[127.5 - 104.007, -116.669, 127.5 - 122.679]], 1e-2)
    done = run(ROOT / "python/classify.py", "absent.png", "out.npy", *FLAGS, status=1)
    assert "absent.png" in done.stderr and "Traceback" not in done.stderr


def detect(output, image="halves.png"):
    Path("windows.csv").write_text(f"filename,ymin,xmin,ymax,xmax\n{image},2,24,12,36\n")
    options = "--crop_mode=list", "--context_pad=0", "--mean_file="
    run(ROOT / "python/detect.py", "windows.csv", output, *FLAGS, *options)


def test_detect_script_writes_csv():
    detect("out.csv")
    [row] = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (row["filename"], row["xmin"], float(row["class0"])) == ("halves.png", "24", 255)


def test_detect_script_writes_no_formula():
    Path("halves.png").rename("=1+1.png")
    detect("out.csv", "=1+1.png")
    assert Path("out.csv").read_text().splitlines()[1].startswith("./=1+1.png,")


def test_detect_script_writes_hdf5():
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("tables")
    detect("out.h5")
    row = pandas.read_hdf("out.h5", "df").loc["halves.png"]
    assert (row["xmin"], row["prediction"].tolist()) == (24, [255, 0, 0])
