"""A model's folder in `caffe.Net`, `caffe.Predictor` and the commands."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from support import BUILD, assert_close, random, run
from zoo_support import DEPLOY, classified, command, write_image, write_model, write_photos


def test_a_net_takes_the_folders_weights():
    x = random(2, 3, 8, 8)
    expected = write_model()(x)
    assert_close(caffe.Net("model")(x), expected)
    assert_close(caffe.Predictor(Path("model")).run(data=x), expected)


def test_every_form_of_a_picture_gets_classifys_scores(capfd, device):
    write_model()
    Path("model/labels.txt").write_text("a\nb\nc\nd\né\n")
    rgb = write_image("a.png", size=(37, 23))
    rows = classified(capfd, "--model", "model", "--top", 5, "a.png")
    predictor = caffe.Predictor("model", gpu=0 if device == "gpu" else None)
    assert predictor.labels == [*"abcdé"]
    expected = [{name: p for _, p, name in rows}[name] for name in predictor.labels]
    with_alpha = np.dstack([rgb, np.zeros_like(rgb[..., 0])])
    forms = ["a.png", Path("a.png").read_bytes(), Image.open("a.png"), rgb, with_alpha]
    assert_close(predictor(forms), [expected] * 5, 1e-4)
    assert_close(predictor(rgb[..., ::-1], bgr=True), [expected], 1e-4)
    assert_close(predictor(rgb[..., 0]), predictor(rgb[..., [0, 0, 0]]))


def test_threads_get_their_own_results():
    write_model()
    predictor = caffe.Predictor("model", threads=1)
    pictures = [write_image("a.png", (7 * i, 9, 99), size=(9 + i, 40 - i)) for i in range(30)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(np.concatenate(list(pool.map(predictor, pictures))), predictor(pictures))


def test_bad_pictures_are_named():
    write_model()
    predictor, good = caffe.Predictor("model"), write_image("a.png")
    Path("bad.png").write_text("no image")
    with pytest.raises(caffe.FileError, match=r"bad\.png: it is not a JPEG"):
        predictor([good, "bad.png"])
    with pytest.raises(caffe.FileError, match="picture 0: it is empty"):
        predictor(b"")
    with pytest.raises(ValueError, match="go to `run`"):
        predictor(good / 255)
    with pytest.raises(caffe.Error, match="1, 3 or 4 channels"):
        predictor(good.transpose(2, 0, 1))
    Path("model/train_val.prototxt").unlink()
    with pytest.raises(caffe.NetError, match="give its Input layer a transform_param"):
        caffe.Predictor("model")(good)


def test_an_input_layer_can_say_how_pictures_are_prepared():
    source = """layer { name: "in" type: "Input" top: "data"
                        transform_param { mean_value: [1, 2, 3] }
                        input_param { shape { dim: [1, 3, 8, 8] } rgb: true } }"""
    net = write_model(deploy=source + DEPLOY[DEPLOY.index("\n") :])
    rgb = write_image("a.png", (3, 5, 7), size=(8, 8))
    assert_close(
        caffe.Predictor("model")(rgb), net((rgb - [3, 2, 1]).transpose(2, 0, 1)[None]), 1e-4
    )


def test_a_moved_run_trains_and_serves_every_command(capfd):
    write_model()
    write_photos()
    command("finetune", "--from", "model", "--data", "photos", "--cpu", "--prepare_only")
    Path("else where").mkdir()
    moved = Path("finetuned").rename("else where/run")
    program = BUILD / "tools/caffe"
    run(program, "finetune", "--resume", "--output", moved)
    moved = moved.rename("again")
    assert not Path("finetuned").exists()
    assert "accuracy = 1" in run(program, "test", "--model", moved, "--iterations", 1).stderr
    photo = "photos/red/photo 0.png"
    done = run(BUILD / "examples/predictor/classify", moved, photo)
    assert done.stdout.split("\t")[::2] == [photo, "red\n"]
    assert "prob" in run(program, "summary", "--model", moved).stdout
    assert "loss" in run(program, "summary", "--model", moved, "--phase", "TRAIN").stdout
    assert "loss" in caffe.Net(moved, caffe.TRAIN).forward()
    solver = moved / "solver.prototxt"
    solver.write_text(solver.read_text().replace("max_iter: 100", "max_iter: 110"))
    run(program, "train", "--solver", solver, "--resume")
    assert (moved / "snapshots/run_iter_110.solverstate").exists()


def test_a_name_that_was_not_fetched_says_how(monkeypatch, tmp_path):
    monkeypatch.setenv("CAFFE_CACHE_DIR", str(tmp_path))
    summary = BUILD / "tools/caffe", "summary", "--model", "resnet18"
    assert "caffe zoo get resnet18" in run(*summary, status=1).stderr
    Path("zoo").mkdir()
    write_model("zoo/resnet18")
    assert "bn_scale" in run(*summary).stdout
