"""Lists of images with masks or boxes, and the turns and flips that they go through together."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from support import assert_close

# Blocks of 8x8 pixels, each of another class.
MASK = np.uint8(np.kron(np.arange(1, 31).reshape(5, 6), np.ones((8, 8))))


def net_of(settings="", kind="ImageMaskData", more="", tops=2):
    wires = " ".join(f'top: "{name}"' for name in ("image", "target", "size")[:tops])
    field = "dense_image_data_param" if kind == "DenseImageData" else "image_data_param"
    return caffe.Net(
        f"""layer {{ name: "data" type: "{kind}" {wires} transform_param {{ {settings} }}
                     {field} {{ source: "list.txt" batch_size: 8 {more} }} }}""",
        caffe.TRAIN,
    )


@pytest.fixture(autouse=True)
def pair(fresh_state):
    Image.fromarray(8 * MASK).save("an image.png")
    Image.fromarray(MASK).save("mask.png")
    Path("list.txt").write_text('"an image.png" mask.png\n')


@pytest.mark.parametrize(
    "settings",
    [
        "mirror: true vertical_flip: true",
        "crop_size: 56 scale_factors: [0.8, 1.5] mirror: true",
        "crop_size: 48 random_resized_crop { min_area: 0.3 } random_erasing { probability: 1 }",
        "max_rotation: 40 pad: 4 crop_size: 40 vertical_flip: true",
        "resize_param { height: 60 width: 70 } expand_param { prob: 1 max_expand_ratio: 1.3 }",
    ],
)
@pytest.mark.parametrize("cache", ["false", "true"])
def test_a_mask_stays_on_its_image(device, settings, cache):
    batch = net_of(settings, more=f"cache: {cache}").forward()
    image, mask = batch["image"][:, 0], batch["target"][:, 0]
    assert set(mask.ravel()) <= {*range(1, 31), 255}
    assert len({each.tobytes() for each in mask}) > 1
    assert (abs(image - 8 * mask)[mask != 255] < 0.01).mean() > 0.5
    assert (abs(image - 8 * mask)[mask != 255] < 32).mean() > 0.97
    assert (image[mask == 255] == 0).sum() >= 0.8 * (mask == 255).sum()


def test_a_rotation_is_rigid_and_within_its_limit(device):
    Image.fromarray(np.uint8(np.tile(4 * np.arange(48), (40, 1)))).save("an image.png")
    middles = net_of("max_rotation: 30").forward()["image"][:, 0, 15:25, 20:30]
    down, right = (np.diff(middles, axis=axis).mean((1, 2)) for axis in (1, 2))
    assert_close(np.hypot(down, right), 4, 1e-3)
    assert 5 < abs(np.degrees(np.arctan2(down, right))).max() <= 30


@pytest.mark.parametrize("mode", ["P", "I;16", "RGB", "LA"])
def test_a_mask_gives_its_stored_numbers(mode):
    stored = Image.fromarray(np.uint16(MASK) if mode == "I;16" else MASK).convert(mode)
    if mode == "P":
        stored.putpalette(list(range(255, -1, -1)) * 3)
    stored.save("mask.png")
    assert (net_of().forward()["target"] == MASK).all()


def test_the_forks_names_keep_their_meanings(device):
    deep_lab = net_of("crop_size: 50", "ImageSegData", "label_type: PIXEL", tops=3).forward()
    assert (deep_lab["target"][0, 0] == np.pad(MASK, [(0, 10), (0, 2)], constant_values=255)).all()
    assert deep_lab["size"][0].ravel().tolist() == [40, 48]
    e_net = net_of("", "DenseImageData", "new_height: 20 new_width: 24 label_divide_factor: 4")
    assert (e_net.forward()["target"] == MASK[::8, ::8]).all()
    Path("list.txt").write_text('"an image.png" "an image.png"')
    assert (net_of("", "ImageLabelmapData").forward()["target"] == (MASK >= 16)).all()
    Path("list.txt").write_text('"an image.png" 7')
    assert (net_of("", "ImageSegData").forward()["target"] == 7).all()


@pytest.mark.parametrize(
    ("mask", "message"),
    [(MASK[1:], "the mask is 48 wide and 39 high"), (np.dstack([MASK, MASK, 0 * MASK]), "colours")],
)
def test_a_wrong_mask_is_named(mask, message):
    Image.fromarray(mask).save("mask.png")
    with pytest.raises(caffe.Error, match=f"list.txt:1.*mask.png.*{message}"):
        net_of()


def test_a_class_beyond_the_last_is_named_before_training():
    net = """layer { name: "data" type: "ImageMaskData" top: "x" top: "y"
                     image_data_param { source: "list.txt" } }
             layer { name: "loss" type: "SoftmaxWithLoss" bottom: "x" bottom: "y" top: "loss" }"""
    with pytest.raises(caffe.Error, match=r"mask.png\): label 3 is out of range"):
        caffe.get_solver('base_lr: 0 lr_policy: "fixed"', net)


def test_listed_boxes_flip_with_their_image(device):
    Path("list.txt").write_text('"an image.png" 3 0 0 0.5 0.25 1')
    batch = net_of("vertical_flip: true", "AnnotatedData").forward()
    upside_down = batch["image"][:, 0, 0, 0] > 8
    assert 0 < upside_down.sum() < 8
    wanted = [[0, 0.75, 0.5, 1, 1] if flipped else [0, 0, 0.5, 0.25, 1] for flipped in upside_down]
    assert_close(batch["target"][0, 0, :, 3:], wanted)
    rows = net_of("} annotated_data_param { yolo_data_type: 1", "AnnotatedData").forward()["target"]
    assert_close(rows[0, :6], [2, 0.25, 0.125, 0.5, 0.25, 0])
    Path("list.txt").write_text('"an image.png" 3 0 0 1.5 0.25 1')
    with pytest.raises(caffe.Error, match=r"list.txt:1: .* not within an image.png"):
        net_of("", "AnnotatedData")


@pytest.mark.parametrize("kind", ["ImageMaskData", "AnnotatedData"])
def test_damaged_lists_work_or_are_errors(kind):
    line = '"an image.png" ' + ("mask.png" if kind == "ImageMaskData" else "3 0 0 0.5 0.25 1")
    dice, worked = np.random.default_rng(0), 0
    for _ in range(200):
        marks = list(line)
        marks.insert(dice.integers(len(marks) + 1), dice.choice([*'" \t\n-e9.\xa0', "nan", '""']))
        Path("list.txt").write_text("".join(marks))
        with contextlib.suppress(caffe.Error):
            worked += np.isfinite(net_of("", kind).forward()["target"]).all()
    assert 0 < worked < 200
