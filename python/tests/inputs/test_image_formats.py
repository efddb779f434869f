"""Every way to read an image file gives one picture, upright, with its boxes in place."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from caffe import _image_files
from caffe.proto import caffe_pb2
from support import BUILD, run

# Bright in columns 0 to 16 of rows 0 to 8, which no turn or flip leaves in place.
UPRIGHT = np.zeros((32, 48), np.uint8)
UPRIGHT[:8, :16] = 200
# What a camera stores for each orientation.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: np.rot90(UPRIGHT, 2),
    4: UPRIGHT[::-1],
    5: UPRIGHT.T,
    6: np.rot90(UPRIGHT),
    7: np.rot90(UPRIGHT, 2).T,
    8: np.rot90(UPRIGHT, -1),
}


def save_turned(name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {".jpg": {"quality": 100}, ".webp": {"lossless": True}}.get(Path(name).suffix, {})
    Image.fromarray(STORED[orientation]).convert("RGB").save(name, exif=exif, **options)


def tops_of(kind, settings, tops='top: "data"'):
    net = caffe.Net(f'layer {{ name: "feed" type: "{kind}" {tops} {settings} }}', caffe.TEST)
    return {name: values.copy() for name, values in net.forward().items()}


def listed(name, options="", transform=""):
    Path("list").write_text(f"{name} 0\n")
    settings = f'image_data_param {{ source: "list" {options} }} transform_param {{ {transform} }}'
    return tops_of("ImageData", settings)["data"][0]


def database(options=""):
    return f'data_param {{ source: "db" backend: LMDB batch_size: 1 {options} }}'


def bright_box(plane):
    rows, columns = np.nonzero(plane > 100)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_each_reader_turns_each_format_upright(name, orientation):
    save_turned(name, orientation)
    planes = [
        listed(name)[0],
        listed(name, "is_color: false cache: true")[0],
        listed(name, transform="resize_shorter: 32")[0],
        caffe.io.load_image(name)[..., 0] * 255,
        next(_image_files.read_images([Path(name)], caffe_pb2.LayerParameter()))[0],
    ]
    for plane in planes:
        np.testing.assert_allclose(plane, UPRIGHT, atol=2)


@pytest.mark.parametrize("flags", [[], ["--encoded"], ["--encoded", "--gray"]])
@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_a_database_holds_the_upright_picture(device, name, flags):
    save_turned(name, 6)
    Path("list").write_text(f"{name} 0\n")
    run(BUILD / "tools/convert_imageset", *flags, "./", "list", "db")
    np.testing.assert_allclose(tops_of("Data", database())["data"][0, 0], UPRIGHT, atol=6)


@pytest.mark.parametrize("flags", [[], ["--encoded"]])
@pytest.mark.parametrize("drawn_on", [1, 5, 6, 7, 8])
def test_boxes_stay_on_their_objects(drawn_on, flags):
    save_turned("a.jpg", 6 if drawn_on == 1 else drawn_on)
    height, width = STORED[drawn_on].shape
    edges = zip(("xmin", "ymin", "xmax", "ymax"), bright_box(STORED[drawn_on]), strict=True)
    Path("a.xml").write_text(
        f"<annotation><size><width>{width}</width><height>{height}</height></size>"
        f"<object><name>lamp</name><bndbox>{''.join(f'<{k}>{v}</{k}>' for k, v in edges)}"
        "</bndbox></object></annotation>"
    )
    Path("map").write_text('item { name: "lamp" label: 1 }')
    Path("list").write_text("a.jpg a.xml\n")
    tool = BUILD / "tools/convert_annoset"
    run(tool, "--anno_type=detection", "--label_map_file=map", *flags, "./", "list", "db")
    for force in ("true", "false"):
        settings = f"{database()} transform_param {{ force_color: {force} }}"
        tops = tops_of("AnnotatedData", settings, 'top: "data" top: "label"')
        assert bright_box(tops["data"][0, 0]) == [0, 0, 16, 8]
        box = tops["label"].ravel()[3:7] * [48, 32, 48, 32]
        np.testing.assert_allclose(box, [0, 0, 16, 8], atol=1e-4)


@pytest.mark.parametrize("drawn_on", [1, 6, 8])
def test_windows_stay_on_their_objects(drawn_on):
    save_turned("a.png", 6 if drawn_on == 1 else drawn_on)
    height, width = STORED[drawn_on].shape
    left, top, right, bottom = bright_box(STORED[drawn_on])
    Path("windows").write_text(
        f"# 0 a.png 3 {height} {width} 1 1 1 {left} {top} {right - 1} {bottom - 1}"
    )
    settings = """window_data_param { source: "windows" batch_size: 1 fg_fraction: 1 }
                  transform_param { crop_size: 8 }"""
    assert (tops_of("WindowData", settings, 'top: "data" top: "label"')["data"] == 200).all()


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "tiff_adobe_deflate", "packbits"])
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_tiffs_have_pillows_colours(mode, compression):
    noise = np.random.default_rng(0).integers(0, 256, (9, 13, 4), np.uint8)
    image = Image.fromarray(noise if mode == "RGBA" else noise[..., :3]).convert(mode)
    image.save("a.tif", compression=compression)
    expected = np.asarray(image.convert("RGB"))[..., ::-1].transpose(2, 0, 1)
    np.testing.assert_array_equal(listed("a.tif"), expected)


@pytest.mark.parametrize("name", ["a.tif", "a.webp"])
def test_a_truncated_file_is_an_error(name):
    save_turned(name, 1)
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(caffe.Error, match="truncated"):
        listed(name)


@pytest.mark.parametrize("maximum", [1, 15, 255, 1023, 4095, 65535])
def test_a_pgm_is_scaled_by_its_maximum_value(maximum):
    levels = np.array([0, maximum // 3, maximum], ">u2" if maximum > 255 else "u1")
    Path("a.pgm").write_bytes(b"P5 3 1 %d\n" % maximum + levels.tobytes())
    for row in (listed("a.pgm")[0, 0], caffe.io.load_image("a.pgm")[0, :, 0] * 255):
        np.testing.assert_allclose(row, levels / maximum * 255, atol=1)


@pytest.mark.parametrize("transform", ["", "resize_shorter: 64"])
def test_a_jpeg_with_a_short_scan_is_read_as_pillow_reads_it(transform):
    file = io.BytesIO()
    Image.effect_noise((64, 64), 60).save(file, "JPEG")
    Path("a.jpg").write_bytes(file.getvalue()[:-200] + b"\xff\xd9")
    expected = np.asarray(Image.open("a.jpg"))
    np.testing.assert_allclose(listed("a.jpg", transform=transform)[0], expected, atol=1)


def test_the_converter_names_a_damaged_jpeg():
    Image.effect_noise((64, 64), 60).save("a.jpg")
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes()[:-200] + b"\xff\xd9")
    Path("list").write_text("a.jpg 0\n")
    done = run("env", "GLOG_minloglevel=1", BUILD / "tools/convert_imageset", "./", "list", "db")
    assert "a.jpg: the image is damaged" in done.stderr
