"""Wrong input is refused before the first step, with the file, line, layer and value."""

import re
from pathlib import Path

import pytest

import caffe
import project
from support import BUILD, MLP, run

NET, SOLVER = "net.prototxt", "solver.prototxt"
LOSS = 'net.prototxt:5: layer "loss" (SoftmaxWithLoss)'


def refusal():
    with pytest.raises(caffe.Error) as caught:
        caffe.get_solver(SOLVER)
    return str(caught.value)


def log_of(script):
    return run("-c", f"import caffe; {script}").stderr


def warnings_of(script):
    return [line for line in log_of(script).splitlines() if re.match(r"W\d", line)]


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        (SOLVER, "gamma", "gama", ["solver.prototxt:5", 'mean "gamma"']),
        (SOLVER, '"step"', '"setp"', ["solver.prototxt:3: lr_policy", 'mean "step"']),
        (SOLVER, "stepsize: 2", "stepsize: 0", ["solver.prototxt:4: stepsize is 0"]),
        (SOLVER, "gamma: 0.5", 'type: "Adamm"', ["solver.prototxt:5: type", 'mean "Adam"']),
        (SOLVER, "gamma: 0.5", "test_iter: 1", ["solver.prototxt:5: test_interval is 0"]),
        (SOLVER, NET, "Net.prototxt", ['mean "net.prototxt"']),
        (NET, "images.txt", "imgaes.txt", ['net.prototxt:1: layer "feed"', 'mean "images.txt"']),
        (NET, "images.txt", r"lists\train.txt", ["write / between folders"]),
        (NET, "images.txt", r"C:\data", ["net.prototxt:1:", "write / between folders"]),
        (NET, "images.txt", "~/images.txt", ["not expanded"]),
        (NET, '"gaussian"', '"gausian"', ['net.prototxt:3: layer "fc"', 'mean "gaussian"']),
        (NET, "std: 0.001", "std: nan", ['net.prototxt:3: layer "fc"', "std is nan"]),
        (NET, 'bottom: "data"', 'bottom: "loss"', ['layer "loss" does, so move']),
        (NET, '"feed"', '"feed" include { phase: TEST }', ['"feed" would', "this TRAIN net"]),
        (NET, '"feed"', '"feed" include {} exclude {}', ["net.prototxt:1:", "both include"]),
        ("images.txt", "d.ppm 0", "d.ppm 3", ["images.txt:4 (d.ppm): label 3", "0 to 2", LOSS]),
        ("images.txt", "d.ppm 0", "d.ppm -1", ["images.txt:4", "label -1"]),
        ("images.txt", "d.ppm", "D.PPM", ["images.txt:4", "D.PPM", 'mean "d.ppm"']),
        ("images.txt", "d.ppm", r".\d.ppm", ["images.txt:4", 'mean "./d.ppm"']),
        ("hdf5.txt", "données", "donnees", ["hdf5.txt:2", 'mean "données 2.h5"']),
        ("windows.txt", "d.ppm", "gone.png", ["windows.txt:20", "gone.png"]),
        ("windows.txt", "1 0.9", "5 0.9", ["windows.txt:5: label 5", LOSS]),
        ("windows.txt", "1 0.9", "1 nan", ["windows.txt:5", "overlap", '"nan"']),
    ],
)
def test_mistake_is_named_when_the_solver_is_made(name, old, new, words):
    project.create(Path(name).stem if name.endswith(".txt") else "images")
    project.replace(name, old, new)
    message = refusal()
    assert [word for word in words if word not in message] == [], message


@pytest.mark.parametrize(
    ("labels", "width", "words"),
    [([0, 7], 3, 'row 1 of "label" in données 2.h5: label 7'), ([0, 1], 4, "is 4x1x1, but")],
)
def test_later_hdf5_file_is_checked(labels, width, words):
    project.create("hdf5")
    project.write_hdf5("données 2.h5", labels, width)
    assert "hdf5.txt:2" in refusal() and words in refusal()


def test_misspelt_dataset_gets_a_suggestion():
    project.create("hdf5")
    project.replace(NET, '"label"', '"labels"')
    assert 'mean "label"' in refusal()


def test_last_record_of_a_database_is_checked():
    project.create()
    project.replace("images.txt", "d.ppm 0", "d.ppm 9")
    run(BUILD / "tools" / "convert_imageset", "./", "images.txt", "db")
    feed = 'type: "Data" data_param { source: "db" backend: LMDB batch_size: 1 }'
    project.replace(NET, project.FEEDS["images"], feed)
    assert 'db, key "00000003_d.ppm": label 9' in refusal()


def test_one_class_folder_too_many():
    project.create()
    for index, name in enumerate(project.IMAGES):
        Path(f"set/class{index}").mkdir(parents=True)
        Path(name).rename(f"set/class{index}/{name}")
    project.replace(NET, "images.txt", "set")
    assert "set/class3: label 3" in refusal()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('top: "loss"', 'top: "loss" loss_param { ignore_label: 3 }'),
        (
            'layer { name: "loss"',
            'layer { type: "Power" bottom: "label" top: "label" power_param { scale: 0.5 } }'
            "layer {",
        ),
    ],
)
def test_label_that_is_ignored_or_changed_on_its_way_passes(old, new):
    project.create()
    project.replace("images.txt", "d.ppm 0", "d.ppm 3")
    project.replace(NET, old, new)
    assert abs(project.trained_weights()).max() > 0


def test_skip_corrupt_lets_a_missing_image_pass():
    project.create()
    Path("d.ppm").unlink()
    project.replace(NET, "batch_size", "skip_corrupt: true batch_size")
    assert abs(project.trained_weights()).max() > 0


def test_net_inside_a_solver_has_lines_too():
    Path(SOLVER).write_text(f"base_lr: 1\nnet_param {{{MLP.replace('ReLU', 'RelU')}}}")
    assert refusal().startswith('solver.prototxt:8: layer "relu" (RelU)')


def test_settings_of_another_type_and_a_misspelt_stage_are_pointed_out():
    net = MLP.replace('top: "active"', 'top: "active" dropout_param {} exclude { stage: "deploy" }')
    warnings = warnings_of(f"caffe.Net({net!r}, caffe.TEST, stages=['depoly'])")
    assert len(warnings) == 2
    assert 'stage "depoly"; did you mean "deploy"?' in warnings[0]
    assert 'layer "relu" (ReLU): dropout_param means nothing' in warnings[1]


def test_doubtful_solver_settings_are_pointed_out():
    project.create()
    warnings = warnings_of(f"caffe.get_solver({SOLVER!r})")
    # The doctor's are about the machine.
    assert [line for line in warnings if " doctor.cpp:" not in line] == []
    project.replace(SOLVER, "gamma: 0.5", "momentum: 9\ntest_interval: 5")
    log = log_of(f"caffe.get_solver({SOLVER!r})")
    for words in (":3: gamma is missing", ":5: momentum is 9", ":6: test_interval is set without"):
        assert SOLVER + words in log


@pytest.mark.parametrize("save", ["save", "save_hdf5"])
def test_loading_weights_reports_on_every_layer(save):
    stored = caffe.Net(MLP.replace('"fc2"', '"fc_2"'), caffe.TEST)
    stored.params["fc1"][1].data[0] = float("nan")
    getattr(stored, save)("w")
    log = log_of(f"caffe.Net({MLP!r}, caffe.TEST, weights='w')")
    for words in (
        'Loaded 1 of 2 layers with weights from w: "fc1"',
        'w has no weights for "fc2"; they stay as their fillers',
        'did you mean "fc_2"?',
        'w has weights for "fc_2", which go unused',
        'w holds NaN or infinity in the weights of "fc1"',
    ):
        assert words in log


def test_mean_file_of_nan_is_refused():
    project.create()
    mean = caffe.proto.caffe_pb2.BlobProto(num=1, channels=3, height=8, width=8)
    mean.data.extend([float("nan")] * 192)
    Path("mean").write_bytes(mean.SerializeToString())
    project.replace(NET, '"feed"', '"feed" transform_param { mean_file: "mean" }')
    assert "mean_file mean is not a mean image: it holds NaN" in refusal()
