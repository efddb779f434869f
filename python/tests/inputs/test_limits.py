"""Sizes beyond the stated limits are refused, and names stay text."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest

import caffe
import project
from support import BUILD, MLP, ROOT, random, run

LSTM = """
input: "x" input: "flags"
input_shape { dim: 2000000000 dim: 1 } input_shape { dim: 2000000000 dim: 1 }
layer { type: "LSTM" bottom: "x" bottom: "flags" top: "y" recurrent_param { num_output: 1 } }
"""


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: "layer {" * 1000, "net:1:707: this exceeds the limit of 100 nested blocks"),
        (lambda: "layer <" * 1000, "limit of 100 nested blocks"),
        (
            lambda: "layer {}\n" * 1_000_001,
            "net:1000001:7: this exceeds the limit of 1000000 layers",
        ),
        (
            lambda: MLP.replace('"hidden"', f'"{"h" * 4097}"'),
            "name has 4097 bytes; the limit is 4096",
        ),
        (lambda: MLP + "state {" + 'stage: "s"' * 1001 + "}", "1001 stages; the limit is 1000"),
        (lambda: LSTM, "the limit is 1000000 steps"),
    ],
)
def test_net_beyond_a_limit(make, words):
    Path("net").write_text(make())
    with pytest.raises(caffe.Error, match=words):
        caffe.Net("net", caffe.TEST)


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ("batch_size: 20000000", "limit of 16777216"),
        ("} data_param { prefetch: 2000000000", "limit of 10000"),
    ],
)
def test_data_layer_beyond_a_limit(new, words):
    project.create()
    project.replace("net.prototxt", "batch_size: 2", new)
    with pytest.raises(caffe.Error, match=words):
        caffe.Net("net.prototxt", caffe.TEST)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("solver.prototxt", "is binary"),
        ("net.prototxt", "is binary"),
        ("images.txt", "is binary"),
        ("a.ppm", "not a JPEG"),
        ("weights", "is damaged"),
        ("mean", "is damaged"),
    ],
)
def test_endless_file_is_refused_by_its_start(name, words):
    project.create()
    if name == "weights":
        project.replace("solver.prototxt", "gamma: 0.5", 'weights: "weights"')
    if name == "mean":
        project.replace("net.prototxt", '"feed"', '"feed" transform_param { mean_file: "mean" }')
    Path(name).unlink(missing_ok=True)
    Path(name).symlink_to("/dev/zero")
    with pytest.raises(caffe.Error, match=f"{name}.* {words}"):
        project.trained_weights()


def test_text_file_beyond_2_gib():
    Path("net").write_text("# comment\n" * 500_000)
    os.truncate("net", 2**31)
    with pytest.raises(caffe.FileError, match="net is too large: the limit is 2147483647 bytes"):
        caffe.Net("net", caffe.TEST)


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def progressive_jpeg(side, scans):
    """Gray, with one Huffman code, which stands for no change."""
    table = bytes([1] + [0] * 16)
    return (
        b"\xff\xd8"
        + segment(0xDB, bytes([0] + [1] * 64))
        + segment(0xC2, struct.pack(">BHHB3B", 8, side, side, 1, 1, 0x11, 0))
        + segment(0xC4, b"\0" + table)
        + (segment(0xDA, bytes([1, 1, 0, 0, 0, 0])) + b"\x7f") * scans
        + b"\xff\xd9"
    )


def run_length_bmp(side):
    header = struct.pack("<2s8xIIiiHHI12xI4x", b"BM", 58, 40, side, side, 1, 8, 1, 1)
    return header + b"\x80\x80\x80\0" + b"\0\1"


@pytest.mark.parametrize(
    ("small", "large", "words"),
    [
        (progressive_jpeg(8, 1), progressive_jpeg(30000, 1), "too short for 30000x30000"),
        (progressive_jpeg(8, 400), progressive_jpeg(8, 600), "limit of 500 scans"),
        (run_length_bmp(8), run_length_bmp(30000), "too short for 30000x30000"),
    ],
    ids=["jpeg-size", "jpeg-scans", "bmp-size"],
)
def test_small_image_file_that_asks_for_much(small, large, words):
    net = 'layer { name: "d" type: "ImageData" top: "x" image_data_param { source: "list" } }'
    Path("list").write_text("image 0\n")
    Path("image").write_bytes(small)
    assert (caffe.Net(net, caffe.TEST).forward()["x"] == 128).all()
    Path("image").write_bytes(large)
    with pytest.raises(caffe.Error, match=words):
        caffe.Net(net, caffe.TEST)


@pytest.mark.parametrize("name", ["fan-sum", "wide-convolution", "residual"])
def test_memory_grows_linearly(name):
    # From a small process, since a child's peak starts at the size of its parent.
    script = (
        "from benchmarks.commands.growth import *\n"
        f"program = Path({str(BUILD)!r}, 'tools/caffe')\n"
        f"for size in 5, 1000, 5000: print(measure(program, NETS[{name!r}](size))[1])"
    )
    idle, small, large = map(float, run("-c", script, path=[ROOT]).stdout.split())
    assert large - idle < 8 * (small - idle)


@pytest.mark.parametrize(
    "names",
    [
        ("a\\000b", "a\\000c"),
        ("a/" * 70 + "b", "a"),
        ("..", "../diff/x"),
        ("/data", "."),
        ("a", "a/0"),
    ],
)
def test_any_layer_name_survives_hdf5(names):
    text = MLP.replace('"fc1"', f'"{names[0]}"').replace('"fc2"', f'"{names[1]}"')
    saved, loaded = caffe.Net(text, caffe.TEST), caffe.Net(text, caffe.TEST)
    saved.save_hdf5("w.h5")
    loaded.copy_from("w.h5")
    x = random(2, 3)
    np.testing.assert_array_equal(loaded.forward(x=x)["y"], saved.forward(x=x)["y"])


@pytest.mark.parametrize(
    "command",
    ["train --solver=solver.prototxt", "summary --model=net.prototxt", "time --model=net.prototxt"],
)
def test_a_name_forges_no_log_line_and_drives_no_terminal(command):
    name = r"loss\nI0101 00:00:00.000000 1 solver.cpp:1] forged\033[2J"
    Path("net.prototxt").write_text(
        f"""layer {{ name: "{name}" type: "DummyData" top: "{name}"
                     dummy_data_param {{ shape {{ dim: 1 }} }} }}"""
    )
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0 lr_policy: "fixed" max_iter: 1 display: 1'
    )
    done = run(BUILD / "tools/caffe", *command.split())
    said = done.stdout + done.stderr
    assert name in said
    assert "\033" not in said
    assert "\nI0101 00:00:00.000000" not in said
    if "train" in command:  # The solver's and the net's texts keep their lines.
        assert "\nmax_iter: 1\n" in said
        assert "\nlayer {\n" in said


def test_sources_log_only_through_the_header_that_escapes():
    folders = [ROOT / "src", ROOT / "tools", ROOT / "python/binding"]
    including = {
        source.name
        for folder in folders
        for source in folder.rglob("*.[ch]*")
        if "test" not in source.relative_to(ROOT).parts
        and b"#include <glog/logging.h>" in source.read_bytes()
    }
    assert including == {"log.hpp", "precompiled.hpp"}
