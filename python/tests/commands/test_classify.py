"""`caffe classify`."""

from pathlib import Path

import numpy as np
import pytest

import caffe
from support import assert_close
from zoo_support import BODY, DEPLOY, INPUT, classified, refusal, write_image, write_model


def by_class(rows):
    return [probability for _, probability, _ in sorted(rows, key=lambda row: row[2])]


def expected(net, values):
    return net.forward(data=values.transpose(2, 0, 1)[None])["prob"][0]


def test_images_are_prepared_as_in_the_training_nets_tests(capfd, device):
    net = write_model()
    bgr = write_image("a.png", size=(12, 9))[:, :, ::-1]  # The shorter side is 8 / 0.875 already.
    gpu = ["--gpu", 0] if device == "gpu" else []
    rows = classified(capfd, "--model", "model", "--top", 9, *gpu, *["a.png"] * 6)
    assert [row[1] for row in rows[:5]] == sorted(by_class(rows[:5]), reverse=True)
    assert rows == rows[:5] * 6
    assert_close(by_class(rows[:5]), expected(net, (bgr[:8, 2:10] - [100, 110, 120]) * 0.02), 1e-4)


def test_a_net_from_pytorch_gets_rgb_and_a_softmax(capfd):
    net = write_model()
    Path("net.prototxt").write_text(INPUT + BODY)
    net.save("net.caffemodel")
    rgb = write_image("a.png", size=(9, 9))[:8, :8] / 255
    assert "give --transform" in refusal("classify", "--model", "net.prototxt", "a.png")
    rows = classified(capfd, "--model", "net.prototxt", "--transform", "torch", "--top", 5, "a.png")
    values = (rgb - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert_close(by_class(rows), expected(net, values), 1e-4)


def test_a_mean_file_gives_the_size(capfd):
    net = write_model()
    mean = np.random.default_rng(1).uniform(0, 255, (1, 3, 10, 10))
    Path("mean").write_bytes(caffe.io.array_to_blobproto(mean).SerializeToString())
    bgr = write_image("a.png", size=(10, 10))[:, :, ::-1]
    transform = "mean_file: 'mean' crop_size: 8 scale: 0.01"
    rows = classified(capfd, "--model", "model", "--transform", transform, "--top", 5, "a.png")
    values = (bgr - mean[0].transpose(1, 2, 0))[1:9, 1:9] * 0.01
    assert_close(by_class(rows), expected(net, values), 1e-4)


@pytest.mark.parametrize("bad", [[0], [1, 40], [69], [0, 32, 33]])
def test_bad_images_are_named_and_the_rest_keep_their_results(capfd, bad):
    write_model()
    for index in range(70):
        write_image(f"in/{index:02}.png", (3 * index, 100, 255 - 3 * index))
    before = classified(capfd, "--model", "model", "in")
    for index in bad:
        Path(f"in/{index:02}.png").write_text("no image")
    assert f"{len(bad)} of 70 images could not" in refusal("classify", "--model", "model", "in")
    out, err = capfd.readouterr()
    rows = [line.split("\t") for line in out.splitlines()]
    kept = [row for index, row in enumerate(before) if index not in bad]
    assert [row[0] for row in rows] == [row[0] for row in kept]
    assert_close([float(row[1]) for row in rows], [row[1] for row in kept], 2e-4)
    assert all(f"in/{index:02}.png: it is not a JPEG" in err for index in bad)


def test_labels_may_come_from_windows_and_must_be_complete(capfd):
    write_model()
    write_image("a.png")
    names = ["ä", "b c", "d", "e", "f"]
    Path("model/labels.txt").write_text("\r\n".join(names), encoding="utf-16")
    rows = classified(capfd, "--model", "model", "--top", 5, "a.png")
    assert {name for _, _, name in rows} == set(names)
    Path("few").write_text("a\nb\n")
    message = refusal("classify", "--model", "model", "--labels", "few", "a.png")
    assert "2 lines, but the net has 5 classes" in message


def test_what_is_missing_is_named():
    net = write_model()
    write_image("a.png")
    assert "has no deploy.prototxt" in refusal("classify", "--model", ".", "a.png")
    assert "holds no images" in refusal("classify", "--model", "model", "model")
    assert "give caffe, torch" in refusal("classify", "--model=model", "--transform=tf", "a.png")
    net.save("model/second.caffemodel")
    assert "several weights" in refusal("classify", "--model", "model", "a.png")


@pytest.mark.parametrize(
    "ending",
    [
        'type: "Silence" bottom: "pool"',
        'type: "Split" bottom: "prob" top: "out"',
        'type: "Dropout" bottom: "prob" top: "prob"',
        'type: "Eltwise" bottom: ["prob", "prob"] top: "out" eltwise_param { coeff: [0.5, 0.5] }',
        'type: "Log" bottom: "prob" top: "out"',
        'type: "AbsVal" bottom: "fc" top: "out" include { phase: TRAIN }',
    ],
)
def test_there_is_one_softmax_whatever_follows_it(capfd, ending):
    write_model()
    write_image("a.png")
    plain = by_class(classified(capfd, "--model", "model", "--top", 5, "a.png"))
    write_model(deploy=f"{DEPLOY} layer {{ {ending} }}")
    assert_close(by_class(classified(capfd, "--model", "model", "--top", 5, "a.png")), plain, 2e-4)


def test_a_model_writes_no_file(capfd):
    write_model()
    write_image("a.png")
    Path("notes.h5").write_text("mine")
    saver = 'type: "HDF5Output" bottom: ["fc", "fc"] hdf5_output_param { file_name: "notes.h5" }'
    Path("model/deploy.prototxt").write_text(f"{DEPLOY} layer {{ {saver} }}")
    assert len(classified(capfd, "--model", "model", "a.png")) == 1
    assert Path("notes.h5").read_text() == "mine"


def test_labels_stay_text_and_may_end_in_blank_lines(capfd):
    write_model()
    write_image("a.png")
    Path("model/labels.txt").write_text("a\tb\x1b[2J\n" * 5 + " \n\t\n\n")
    assert classified(capfd, "--model", "model", "a.png")[0][2] == r"a\tb\x1b[2J"
    assert r"no\nsuch" in refusal("classify", "--model", "no\nsuch", "a.png")
