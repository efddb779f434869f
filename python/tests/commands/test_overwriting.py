"""Looking at a net writes nothing, and no command replaces a file of another kind."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import caffe
import project
import zoo_support
from support import BUILD, MLP, ROOT, mlp, run

CAFFE = BUILD / "tools/caffe"
WRITERS = """
layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 1 dim: 3 dim: 2 dim: 2 } } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
        inner_product_param { num_output: 2 } }
layer { name: "out" type: "HDF5Output" bottom: "fc" bottom: "x"
        hdf5_output_param { file_name: "out.h5" } }
layer { name: "soft" type: "Softmax" bottom: "fc" top: "soft" }
layer { name: "boxes" type: "DummyData" top: "offsets" top: "scores" top: "priors"
        dummy_data_param { shape { dim: 1 dim: 4 } shape { dim: 1 dim: 2 }
                           shape { dim: 1 dim: 2 dim: 4 } data_filler { value: 0.5 } } }
layer { name: "found" type: "DetectionOutput" bottom: "offsets" bottom: "scores" bottom: "priors"
        top: "found" detection_output_param { num_classes: 2 save_output_param {
          output_directory: "results" output_name_prefix: "all" output_format: "ILSVRC"
          label_map_file: "map" name_size_file: "sizes" } } }
layer { name: "quiet" type: "Silence" bottom: "found" }
"""
DATABASE = """
layer { name: "db" type: "Data" top: "d" data_param { source: "db" backend: LMDB batch_size: 1 } }
layer { name: "unused" type: "Silence" bottom: "d" }
"""


def all_files():
    return {
        path: (path.is_file() and path.read_bytes(), path.stat().st_mtime_ns)
        for path in Path().rglob("*")
    }


def write_net(text=WRITERS):
    Path("map").write_text('item { name: "a" label: 1 }')
    Path("sizes").write_text("photo 8 8\n")
    Path("net.prototxt").write_text(text)
    net = caffe.Net("net.prototxt", caffe.TEST)
    net.save("net.caffemodel")
    return net


def write_database():
    project.create()
    Path("one.txt").write_text("a.ppm 0\n")
    run(BUILD / "tools/convert_imageset", "./", "one.txt", "db")


@pytest.mark.parametrize("ran_before", [False, True])
@pytest.mark.parametrize("command", ["explain", "time", "verify", "summary", "classify"])
def test_looking_at_a_net_changes_no_file(command, ran_before):
    write_database()
    net = write_net(WRITERS + DATABASE)
    if ran_before:
        net.forward(x=np.ones((1, 3, 2, 2)))
    del net
    before = all_files()
    flags = {"time": ["--iterations=1"], "classify": ["--transform=caffe", "a.ppm"]}
    run(CAFFE, command, "--model", "net.prototxt", *flags.get(command, []))
    assert all_files() == before


def test_loading_changes_no_file_and_the_first_pass_starts_afresh():
    net = write_net()
    assert not Path("out.h5").exists()
    assert not Path("results").exists()
    net.forward()
    net.forward()
    before = all_files()
    again = caffe.Net("net.prototxt", caffe.TEST)
    assert all_files() == before
    again.forward()
    with h5py.File("out.h5") as file:
        assert len(file["data"]) == 1
    assert Path("results/all.txt").read_text().startswith("photo 1 0.5 ")


def test_caffe_test_writes_what_the_net_asks_for():
    write_net()
    run(CAFFE, "test", "--model=net.prototxt", "--weights=net.caffemodel", "--iterations=3")
    with h5py.File("out.h5") as file:
        assert len(file["data"]) == 3
    assert Path("results/all.txt").is_file()


@pytest.mark.parametrize(
    ("path", "save", "kind"),
    [
        ("out.h5", lambda path: mlp().save(path), "an HDF5 file"),
        ("out.h5", lambda path: mlp().save_hdf5(path), "an HDF5 file with only the datasets"),
        (
            "results/all.txt",
            lambda path: Path(path).write_text("a.jpg 3\n"),
            "a file of detections",
        ),
    ],
)
def test_a_layer_replaces_no_file_of_another_kind(path, save, kind):
    Path("results").mkdir()
    save(path)
    before = Path(path).read_bytes()
    with pytest.raises(caffe.FileError, match=f"{path} exists, and is not {kind}"):
        write_net().forward()
    assert Path(path).read_bytes() == before


@pytest.mark.parametrize(("old", "new"), [("out.h5", r"results/notes\000"), ("all", r"notes\000")])
def test_a_zero_byte_does_not_lead_a_layer_to_another_file(old, new):
    Path("results").mkdir()
    Path("results/notes").write_text("")
    with pytest.raises(caffe.FileError, match="it holds a zero byte"):
        write_net(WRITERS.replace(f'"{old}"', f'"{new}"')).forward()
    assert Path("results/notes").read_text() == ""


@pytest.mark.parametrize(
    "command",
    [
        "compute_image_mean db",
        "upgrade_net_proto_text mlp.prototxt",
        "upgrade_net_proto_binary mlp.caffemodel",
        "upgrade_solver_proto_text solver.prototxt",
        "caffe time --model mlp.prototxt --iterations 1 --trace",
        "caffe train --solver solver.prototxt --trace",
        "caffe export --model mlp.prototxt --weights mlp.caffemodel --nocheck --output",
    ],
)
def test_a_tool_replaces_only_its_own_kind_of_file(command):
    write_database()
    Path("mlp.prototxt").write_text(MLP)
    mlp().save("mlp.caffemodel")
    Path("notes.md").write_text("# Only headings\n")
    program, *words = command.split()
    if "export" in words:
        pytest.importorskip("onnx")

    def refusal(output):
        if "export" in words:  # In this process, which spares each an import of onnx.
            return zoo_support.refusal(*words, output)
        return run(BUILD / "tools" / program, *words, output, status=1).stderr

    for _ in range(2):
        run(BUILD / "tools" / program, *words, "made")
    others = {"notes.md", "db/data.mdb", "mlp.prototxt", "mlp.caffemodel", "solver.prototxt"}
    for other in others - ({words[0]} if program.startswith("upgrade") else set()):
        before = Path(other).read_bytes()
        said = refusal(other)
        assert f"{other} exists, and is not" in said or f"would replace {other}" in said
        assert Path(other).read_bytes() == before


def test_preview_replaces_only_an_image():
    project.create()
    for _ in range(2):
        run(CAFFE, "preview", "--model=net.prototxt", "--count=1")
    Path("preview.png").write_text("notes")
    run(CAFFE, "preview", "--model=net.prototxt", "--count=1", status=1)
    assert Path("preview.png").read_text() == "notes"


def test_extract_seconds_does_not_replace_a_log():
    project.create()
    log = run(CAFFE, "train", "--solver=solver.prototxt").stderr
    Path("log").write_text(log)
    for _ in range(2):
        run(ROOT / "tools/extra/extract_seconds.py", "log", "seconds")
    run(ROOT / "tools/extra/extract_seconds.py", "log", "log", status=1)
    assert Path("log").read_text() == log
