"""Files as people save them give the clean file's result."""

import re
from pathlib import Path

import numpy as np
import pytest

import caffe
import project
from caffe import _tables
from support import assert_close

FILES = {
    "net.prototxt": "images",
    "solver.prototxt": "images",
    "images.txt": "images",
    "hdf5.txt": "hdf5",
    "windows.txt": "windows",
}


def with_blanks(blank):
    """In the place of each space that is not part of a file's name."""
    return lambda text: re.sub(r" (?!dog|2\.h5)", blank, text).encode()


WAYS = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no-last-newline": lambda text: text.rstrip().encode(),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n \t\n\n")).encode(),
    "stray-spaces": lambda text: ("  " + text.replace("\n", " \t\n  ")).encode(),
    "tabs": with_blanks("\t"),
    "several-spaces": with_blanks("   "),
    "no-break-spaces": with_blanks("\u00a0"),
    "joined": lambda text: b"".join(line.encode("utf-8-sig") for line in text.splitlines(True)),
}


@pytest.mark.parametrize("name", FILES)
def test_text_file_trains_to_the_same_weights(name):
    project.create(FILES[name])
    clean, expected = Path(name).read_text(encoding="utf-8"), project.trained_weights()
    for way, save in WAYS.items():
        Path(name).write_bytes(save(clean))
        np.testing.assert_array_equal(project.trained_weights(), expected, err_msg=way)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("images.txt", "my dog.ppm 2", '"my dog.ppm" 2.0'),
        ("hdf5.txt", "données 2.h5", '"données 2.h5"'),
        ("windows.txt", "my dog.ppm", '"my dog.ppm"'),
        ("windows.txt", "# ", "#"),
        ("windows.txt", "0 0 5 5", "0.0 0.0 5.0 +5"),
    ],
)
def test_other_spellings_in_lists(name, old, new):
    project.create(FILES[name])
    expected = project.trained_weights()
    project.replace(name, old, new)
    np.testing.assert_array_equal(project.trained_weights(), expected)


def test_hdf5_list_may_have_several_files_on_a_line():
    project.create("hdf5")
    expected = project.trained_weights()
    Path("données 2.h5").rename("two.h5")
    Path("hdf5.txt").write_text("one.h5 \ttwo.h5\n")
    np.testing.assert_array_equal(project.trained_weights(), expected)


@pytest.mark.parametrize(
    "content",
    [
        "\ufefffilename,ymin\r\ncafé 1.jpg,3\r\n,\r\n".encode(),
        "\n FileName ; YMIN ;note\n  \ncafé 1.jpg ; 3;x\n".encode("utf-16"),
        'ymin\tfilename\n3\t"café 1.jpg"\t\n'.encode(),
    ],
)
def test_csv_as_spreadsheets_save_it(content):
    Path("boxes.csv").write_bytes(content)
    rows = _tables.read_rows(Path("boxes.csv"), ["filename", "ymin"])
    assert [cells for _, cells in rows] == [["café 1.jpg", "3"]]


def test_csv_row_with_a_decimal_comma_is_refused():
    Path("boxes.csv").write_text("filename,ymin\n\na.jpg,3,5\n")
    with pytest.raises(ValueError, match=r"boxes\.csv:3: there are 3 cells"):
        list(_tables.read_rows(Path("boxes.csv"), ["filename", "ymin"]))


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.png", "P", {"transparency": 0}),
        ("a.png", "P", {"bits": 4}),
        ("a.png", "LA", {}),
        ("a.png", "RGBA", {}),
        ("a.png", "I;16", {}),
        ("a.jpg", "CMYK", {"quality": 100}),
        ("a.jpg", "L", {"quality": 100, "progressive": True}),
        ("a.jpg", "RGB", {"format": "PNG"}),
        ("a.bmp", "P", {}),
    ],
)
def test_odd_image_gives_its_pixels_to_the_layer_and_to_load_image(name, mode, options):
    pillow = pytest.importorskip("PIL.Image")
    levels = np.repeat(np.arange(0, 256, 32, dtype=np.uint8)[None], 8, axis=0)
    image = pillow.fromarray(levels * np.uint16(257) if mode == "I;16" else levels)
    (image.quantize(8) if mode == "P" else image.convert(mode)).save(name, **options)
    Path("list").write_text(f"{name} 0\n")
    net = 'layer { name: "d" type: "ImageData" top: "x" image_data_param { source: "list" } }'
    tolerance = 2 if "quality" in options else 0
    assert np.abs(caffe.Net(net, caffe.TEST).forward()["x"] - levels).max() <= tolerance
    assert_close(caffe.io.load_image(name) * 255 - levels[..., None], 0, tolerance + 1e-3)
