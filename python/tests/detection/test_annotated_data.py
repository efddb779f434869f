"""AnnotatedData, and convert_annoset, which makes its databases."""

import colorsys
import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe.proto import caffe_pb2
from rank_support import command, finish, read_weights, write_solver
from support import BUILD, assert_close, run

HEIGHT, WIDTH = 20, 30
PHOTO = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
# Each class is drawn in a channel of its own: label, left, top, right, bottom.
BOXES = [(1, 3, 2, 15, 12), (2, 18, 8, 27, 18)]
SAMPLERS = """
batch_sampler { max_sample: 1 max_trials: 1 }
batch_sampler { sampler { min_scale: 0.3 min_aspect_ratio: 0.5 max_aspect_ratio: 2 }
                sample_constraint { min_jaccard_overlap: 0.1 } max_sample: 2 max_trials: 50 }"""
EVERYTHING = """mirror: true crop_h: 40 crop_w: 56 expand_param { prob: 0.5 max_expand_ratio: 2 }
resize_param { height: 48 width: 60 interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4] }"""


def save_image(path, bgr):
    Path(path).write_bytes(b"P6 %d %d 255 " % bgr.shape[1::-1] + bgr[..., ::-1].tobytes())


def convert(*flags, status=0):
    tool = BUILD / "tools/convert_annoset"
    return run(tool, "--anno_type=detection", *flags, "./", "list", "db", status=status).stderr


def write_scenes(*scenes, flags=()):
    for n, (image, boxes) in enumerate(scenes):
        save_image(f"{n}.ppm", image)
        Path(f"{n}.txt").write_text("".join(" ".join(map(str, box)) + "\n" for box in boxes))
    Path("list").write_text("".join(f"{n}.ppm {n}.txt\n" for n in range(len(scenes))))
    convert("--label_type=txt", *flags)


def drawn_boxes():
    image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for label, left, top, right, bottom in BOXES:
        image[top:bottom, left:right, label] = 200
    return image, BOXES


def feed(transform="", annotated="", batch=1, data=""):
    return f"""layer {{ name: "data" type: "AnnotatedData" top: "data" top: "label"
      transform_param {{ {transform} }} annotated_data_param {{ {annotated} }}
      data_param {{ source: "db" backend: LMDB batch_size: {batch} {data} }} }}"""


def batch_of(*settings, phase=caffe.TRAIN, **more):
    """Images with their channels last, and rows of objects."""
    caffe.set_random_seed(7)
    tops = caffe.Net(feed(*settings, **more), phase).forward()
    return tops["data"].transpose(0, 2, 3, 1).copy(), tops["label"].reshape(-1, 8).copy()


def test_the_records_keep_the_forks_wire_format():
    box = (
        b"\x0d\x00\x00\x80\x3e\x15\x00\x00\x00\x3f\x1d\x00\x00\x40\x3f\x25\x00\x00\x80\x3f\x30\x01"
    )
    group = b"\x08\x07\x12\x1a\x08\x02\x12\x16" + box
    record = caffe_pb2.AnnotatedDatum.FromString(b"\x0a\x02\x28\x05\x10\x00\x1a\x1e" + group)
    box = {"xmin": 0.25, "ymin": 0.5, "xmax": 0.75, "ymax": 1, "difficult": True}
    group = {"group_label": 7, "annotation": [{"instance_id": 2, "bbox": box}]}
    assert record == caffe_pb2.AnnotatedDatum(datum={"label": 5}, type=0, annotation_group=[group])


def test_the_labels_have_a_row_for_each_object(device):
    write_scenes((PHOTO, [(2, 0, 0, 15, 10), (1, 3, 4, 6, 8), (2, 15, 10, 60, 20)]), (PHOTO, []))
    net = caffe.Net(feed("mean_value: [1, 2, 3] scale: 0.5"), caffe.TRAIN)
    rows = [[2, 0, 0, 0, 0.5, 0.5], [2, 1, 0.5, 0.5, 1, 1], [1, 0, 0.1, 0.2, 0.2, 0.4]]
    assert_close(net.forward()["label"], [[[[0, *row, 0] for row in rows]]])
    assert_close(net.blobs["data"].data[0].transpose(1, 2, 0), (PHOTO - [1, 2, 3]) / 2)
    assert net.forward()["label"].tolist() == [[[[-1] * 8]]]


def resizer(mode, old, new):
    """The matrix that resizes one axis."""
    step, i, j = old / new, np.arange(new)[:, None], np.arange(-8, old + 8)
    d = np.abs(j - ((i + 0.5) * step - 0.5))
    weights = {
        "NEAREST": j == i * old // new,
        "LINEAR": (1 - d).clip(0),
        "AREA": (np.minimum((i + 1) * step, j + 1) - np.maximum(i * step, j)).clip(0),
        "CUBIC": np.where(
            d < 1, np.polyval([1.25, -2.25, 0, 1], d), np.polyval([-0.75, 3.75, -6, 3], d) * (d < 2)
        ),
        "LANCZOS4": np.sinc(d) * np.sinc(d / 4) * (d < 4),
    }[mode]
    return (weights / weights.sum(1, keepdims=True)) @ np.eye(old)[j.clip(0, old - 1)]


def resized(image, mode, height, width):
    rows, columns = resizer(mode, HEIGHT, height), resizer(mode, WIDTH, width)
    return np.einsum("yi,ijc,xj->yxc", rows, image, columns).clip(0, 255)


@pytest.mark.parametrize("mode", ["NEAREST", "LINEAR", "AREA", "CUBIC", "LANCZOS4"])
def test_filters(device, mode):
    write_scenes((PHOTO, BOXES))
    for height, width in ((7, 13), (47, 64), (20, 11)):
        settings = f"resize_param {{ height: {height} width: {width} interp_mode: {mode} }}"
        assert_close(batch_of(settings)[0][0], resized(PHOTO, mode, height, width), 0.005)


@pytest.mark.parametrize(
    ("mode", "how"), [("CONSTANT", "constant"), ("MIRRORED", "reflect"), ("REPEAT_NEAREST", "edge")]
)
def test_padding(device, mode, how):
    write_scenes((PHOTO, [(1, 0, 0, 15, 20)]))
    images, rows = batch_of(f"""resize_param {{ resize_mode: FIT_LARGE_SIZE_AND_PAD
        height: 45 width: 15 pad_mode: {mode} pad_value: [7, 8, 9] }}""")
    colour = np.array([7, 8, 9])
    shrunk = resized(PHOTO, "LINEAR", 10, 15) - colour
    assert_close(images[0], np.pad(shrunk, ((17, 18), (0, 0), (0, 0)), how) + colour, 0.005)
    assert_close(rows[:, 3:7], [[0, 17 / 45, 0.5, 27 / 45]])


def test_a_mean_file_is_cropped_and_mirrored_with_the_image(device):
    write_scenes((PHOTO, BOXES))
    mean = resized(PHOTO, "LINEAR", 30, 36).transpose(2, 0, 1)[None] - 5
    Path("mean").write_bytes(caffe.io.array_to_blobproto(mean).SerializeToString())
    settings = 'mean_file: "mean" mirror: true crop_size: 9 resize_param { height: 30 width: 36 }'
    assert_close(batch_of(settings, batch=8)[0], np.full((8, 9, 9, 3), 5), 0.001)


def test_fitting_the_short_side_and_scaling_the_boxes():
    write_scenes((PHOTO, [(1, 0, 0, 15, 20)]))
    fit = "resize_param { resize_mode: FIT_SMALL_SIZE height: 40 width: 40 %s }"
    images, rows = batch_of(fit % "height_scale: 10 width_scale: 20")
    assert images.shape == (1, 40, 60, 3)
    assert_close(rows[:, 3:7], [[0, 0, 1.5, 4]])
    assert_close(batch_of(fit % "" + " crop_size: 40", phase=caffe.TEST)[1][0, 3:7], [0, 0, 0.5, 1])


def test_boxes_follow_their_pixels(device):
    write_scenes(drawn_boxes())
    images, rows = batch_of(EVERYTHING, SAMPLERS, batch=200)
    assert len({tuple(row[3:7]) for row in rows}) > 150
    for n, label in itertools.product(range(200), (1, 2)):
        lit = images[n, ..., label] > 100
        box = rows[(rows[:, 0] == n) & (rows[:, 1] == label), 3:7] * (56, 40, 56, 40)
        painted = np.zeros_like(lit)
        for left, top, right, bottom in box.round().astype(int):
            painted[top:bottom, left:right] = True
        # They may differ along their edges, and at corners that enlarging has rounded.
        assert (lit != painted).sum() <= 130
        if lit.sum() > 200:
            ys, xs = np.nonzero(lit)
            assert np.abs(box[0] - [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).max() < 2.5


def test_the_canvas_has_the_means_colour(device):
    write_scenes((np.full_like(PHOTO, 200), [(1, 0, 0, WIDTH, HEIGHT)]))
    images, rows = batch_of(
        """mean_value: [10, 20, 30] expand_param { prob: 0.75 max_expand_ratio: 3 }
           distort_param { contrast_prob: 1 contrast_lower: 0.5 contrast_upper: 0.5 }
           resize_param { height: 9 width: 9 interp_mode: AREA }""",
        batch=400,
    )
    shares = (rows[:, 5] - rows[:, 3]) * (rows[:, 6] - rows[:, 4])
    assert 0.18 < np.mean(shares == 1) < 0.34
    assert 1 / 9 < shares.min() < 1 / 8
    assert_close(images.mean((1, 2)), np.outer(shares, [90, 80, 70]), 1e-3)


@pytest.mark.parametrize(
    ("constraint", "low", "high"),
    [
        ("min_jaccard_overlap: 0.3", 0.3, 1),
        ("max_jaccard_overlap: 0.3 min_jaccard_overlap: 0.2", 0.2, 0.3),
        ("min_sample_coverage: 0.4 max_sample_coverage: 0.6", 0.4, 0.6),
        ("min_object_coverage: 0.4 max_object_coverage: 0.6", 0.4, 0.6),
    ],
)
def test_samplers_keep_to_their_constraints(constraint, low, high):
    write_scenes((np.zeros((400, 400, 3), np.uint8), [(1, 100, 100, 300, 300)]))
    sampler = f"""batch_sampler {{ sampler {{ min_scale: 0.5 max_scale: 0.5 }} max_sample: 1
                                   sample_constraint {{ {constraint} }} }}
                  batch_sampler {{ use_original_image: false }}"""
    images, rows = batch_of("", sampler, batch=30)
    assert images.shape == (30, 200, 200, 3)
    shared = (rows[:, 5] - rows[:, 3]) * (rows[:, 6] - rows[:, 4])  # Of two equal squares.
    measure = shared / (2 - shared) if "jaccard" in constraint else shared
    assert len(rows) == 30
    assert low - 0.01 < measure.min() < measure.max() < high + 0.01


@pytest.mark.parametrize(
    ("constraint", "labels"),
    [
        ("", [1, 2, 3]),
        ("emit_constraint { emit_type: CENTER }", [2, 3]),
        ("emit_constraint { emit_type: MIN_OVERLAP emit_overlap: 0.5 }", [3]),
    ],
)
def test_emit_constraint(constraint, labels):
    boxes = [(1, 0, 5, 12, 15), (2, 0, 0, 30, 20), (3, 8, 6, 16, 12), (4, 0, 0, 5, 5)]
    write_scenes((PHOTO, boxes))
    assert list(batch_of(f"crop_size: 10 {constraint}", phase=caffe.TEST)[1][:, 1]) == labels


def test_distortions(device):
    write_scenes((PHOTO, BOXES))

    def distorted(settings):
        return batch_of(f"distort_param {{ {settings} }}", batch=40)[0]

    def in_hsv(image):
        return np.apply_along_axis(lambda p: colorsys.rgb_to_hsv(*p[::-1]), -1, np.double(image))

    middle = np.unravel_index(np.abs(PHOTO - 128.0).argmin(), PHOTO.shape)
    images = distorted("brightness_prob: 0.5 brightness_delta: 32")
    shifts = images[:, middle[0], middle[1], middle[2]] - PHOTO[middle]
    assert 10 < np.sum(shifts == 0) < 30
    assert -32 < shifts.min() < -16 < 16 < shifts.max() < 32
    assert_close(images, (PHOTO + shifts[:, None, None, None]).clip(0, 255), 1e-3)

    images = distorted("contrast_prob: 1 contrast_lower: 1.25 contrast_upper: 1.25")
    assert_close(images[:2], [(PHOTO * 1.25).clip(0, 255)] * 2, 1e-3)

    before = in_hsv(PHOTO)
    both = (
        "saturation_prob: 1 saturation_lower: 1.5 saturation_upper: 1.5 hue_prob: 1 hue_delta: 18"
    )
    after = in_hsv(distorted(both)[:12])
    assert_close(after[0, ..., 1:], np.minimum(before[..., 1:] * (1.5, 1), (1, 255)), 1e-3)
    turns = (after[..., 0] - before[..., 0] + 0.5) % 1 - 0.5
    assert turns.std((1, 2)).max() < 1e-4
    assert 0.06 < np.abs(turns).max() < 0.1001

    images = distorted("random_order_prob: 1")
    orders = [PHOTO[..., order] for order in itertools.permutations(range(3))]
    seen = {next(i for i, x in enumerate(orders) if np.allclose(x, each)) for each in images}
    assert len(seen) == 6


def test_samples_do_not_depend_on_batches_threads_or_the_cache(device):
    write_scenes(*[(np.roll(PHOTO, n, 0), BOXES) for n in range(7)], flags=["--encode_type=png"])
    images, rows = batch_of(EVERYTHING, SAMPLERS, batch=60, data="shuffle: true threads: 1")
    assert not np.array_equal(images[:7], images[7:14])
    caffe.set_random_seed(7)
    net = caffe.Net(feed(EVERYTHING, SAMPLERS, 20, "shuffle: true cache: true"), caffe.TRAIN)
    for first in range(0, 60, 20):
        tops = net.forward()
        assert np.array_equal(tops["data"].transpose(0, 2, 3, 1), images[first : first + 20])
        assert np.array_equal(tops["label"][0, 0, :, 1:], rows[rows[:, 0] // 20 == first / 20, 1:])


def test_only_the_part_of_a_jpeg_that_is_needed_gives_the_same(device):
    large = np.kron(PHOTO, np.ones((6, 6, 1), np.uint8))
    write_scenes((large, [(1, 20, 20, 90, 90)]), flags=["--encode_type=jpg"])
    direct, cached = (batch_of(EVERYTHING, SAMPLERS, 30, data)[0] for data in ("", "cache: true"))
    assert_close(direct, cached, 1e-3)


TWO_HEADS = """
layer { name: "loc" type: "InnerProduct" bottom: "data" top: "loc"
        inner_product_param { num_output: 8 } }
layer { name: "conf" type: "InnerProduct" bottom: "data" top: "conf"
        inner_product_param { num_output: 6 } }
layer { name: "cell" type: "Pooling" bottom: "data" top: "cell"
        pooling_param { global_pooling: true } }
layer { name: "priors" type: "PriorBox" bottom: "cell" bottom: "data" top: "priors"
        prior_box_param { min_size: [20, 50] } }
""" + "".join(
    f"""layer {{ name: "{name}" type: "MultiBoxLoss" top: "{name}" bottom: "loc" bottom: "conf"
                 bottom: "priors" bottom: "label" multibox_loss_param {{ num_classes: 3 }} }}"""
    for name in "ab"
)


def test_training_resumes_exactly(device):
    write_scenes(*[(np.roll(PHOTO, n, 0), BOXES) for n in range(7)])
    net = feed(EVERYTHING + " scale: 0.001", SAMPLERS, 3, "shuffle: true") + TWO_HEADS
    settings = f'net_param {{ {net} }} base_lr: 0.001 lr_policy: "fixed" snapshot_prefix: "s"'
    first, second = caffe.get_solver(settings), caffe.get_solver(settings)
    first.step(4)
    first.snapshot()
    first.step(9)
    second.restore("s_iter_4.solverstate")
    second.step(9)
    assert first.net.params["loc"][0].data.any()
    assert np.array_equal(first.net.params["loc"][0].data, second.net.params["loc"][0].data)


def test_two_ranks_train_and_score_as_one(transport, tmp_path):
    write_scenes(*[(np.roll(PHOTO, n, 0), BOXES) for n in range(7)])
    heads = TWO_HEADS.replace(
        "multibox_loss_param", "loss_param { normalization: BATCH_SIZE } multibox_loss_param"
    )
    judge = """layer { name: "found" type: "DetectionOutput" top: "found" include { phase: TEST }
        bottom: "loc" bottom: "conf" bottom: "priors" detection_output_param { num_classes: 3 } }
      layer { name: "eval" type: "DetectionEvaluate" bottom: "found" bottom: "label" top: "eval"
        detection_evaluate_param { num_classes: 3 overlap_threshold: 0.1 }
        include { phase: TEST } }"""
    results = []
    for ranks in (1, 2):
        data = "".join(
            feed(EVERYTHING + " scale: 0.001", SAMPLERS, batch, "shuffle: true").replace(
                "layer {", f"layer {{ include {{ phase: {phase} }}"
            )
            for phase, batch in (("TRAIN", 4 // ranks), ("TEST", 3))
        )
        settings = 'base_lr: 0.0001 max_iter: 6 test_interval: 6 snapshot_best: "eval"'
        solver = write_solver(tmp_path, f"r{ranks}", data + heads + judge, settings)
        log = finish(command("cli", transport, ranks, solver), tmp_path)
        scores = np.double(re.findall(r": eval = (\S+)", log))
        assert len(scores) == 2
        assert scores.min() > 0
        results.append([*scores, *read_weights(f"r{ranks}_iter_6.caffemodel") * 1000])
    assert_close(results[1], results[0], 1e-3)


@pytest.mark.parametrize(
    ("transform", "annotated", "words"),
    [
        ("noise_param { jpeg: 50 }", "", "noise_param is not supported"),
        ("resize_param { height: 8 }", "", "width in resize_param is 0"),
        ("resize_shorter: 8", "", "any way to resize but resize_param"),
        ("crop_size: 25", "", "crop_size is 25, but the image is only 20 high and 30 wide"),
        ("expand_param { max_expand_ratio: 0.5 }", "", "max_expand_ratio in expand_param is 0.5"),
        ("distort_param { contrast_lower: 2 }", "", "contrast_lower in distort_param is 2"),
        ("", "batch_sampler { sampler { max_scale: 2 } }", "max_scale in sampler is 2"),
        ("", "yolo_data_type: 2", "yolo_data_type is 2"),
        ("", SAMPLERS, "one shape by resize_param"),
    ],
)
def test_wrong_settings(transform, annotated, words):
    write_scenes((PHOTO, BOXES))
    with pytest.raises(caffe.Error, match=words):
        batch_of(transform, annotated, batch=8)


def test_other_kinds_of_database():
    save_image("a.ppm", PHOTO)
    Path("list").write_text("a.ppm 3\na.ppm 5\n")
    convert("--anno_type=classification")
    assert caffe.Net(feed(batch=2), caffe.TEST).forward()["label"].tolist() == [3, 5]
    assert batch_of("", "anno_type: BBOX")[1].tolist() == [[-1] * 8]

    run(BUILD / "tools/convert_imageset", "./", "list", "plain")
    plain = feed("resize_param { height: 7 width: 9 }").replace('"db"', '"plain"')
    with pytest.raises(caffe.Error, match=r"plain, key .*not an AnnotatedDatum"):
        caffe.Net(plain, caffe.TEST)
    image = caffe.Net(plain.replace("AnnotatedData", "Data"), caffe.TEST).forward()["data"][0]
    assert_close(image.transpose(1, 2, 0), resized(PHOTO, "LINEAR", 7, 9), 0.005)


VOC = f"""<?xml version="1.0"?>
<annotation><size><width>60</width><height>40</height></size>{"<a>it's</a><b/><!-- <c> -->" * 200}
  <object><name> dog </name><difficult>1</difficult>
    <bndbox><xmin>6</xmin><ymin>8.0</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>
    <part><name>head</name></part></object></annotation>"""
COCO = json.dumps({"annotation": [{"category_id": 18, "iscrowd": 1, "bbox": [3, 4, 12, 16]}]})


def write_annotation(text):
    save_image("my dog.ppm", PHOTO)
    Path("its boxes").write_text(text)
    Path("list").write_text('my dog.ppm "its boxes"\n')
    Path("map").write_text('item { name: "dog" label: 2 } item { name: "18" label: 2 }')


@pytest.mark.parametrize(("kind", "text"), [("xml", VOC), ("json", COCO)], ids=["xml", "json"])
def test_annotation_formats(kind, text):
    write_annotation(text)
    convert(f"--label_type={kind}", "--label_map_file=map", "--min_dim=10", "--max_dim=12")
    images, rows = batch_of()
    assert images.shape == (1, 8, 12, 3)
    assert_close(rows, [[0, 2, 0, 0.1, 0.2, 0.5, 1, 1]])


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("xml", VOC.replace("dog", "cat"), 'its boxes: the class "cat" is not in map'),
        ("xml", VOC.replace("8.0", "up"), 'its boxes: "up" is not a number'),
        ("xml", VOC[:-20], "it is not xml"),
        ("xml", '<?xml version="1.0"?><Error>AccessDenied</Error>', "(annotation)"),
        ("json", '{"annotations": []}', "each image needs a file of its own"),
        ("txt", "\n1 2 3 4", 'its boxes: line 2 is "1 2 3 4"'),
        ("txt", "1 5 5 2 9", "ends before it starts"),
        ("xml", '<a b="/>"><!-- > </a> -->' * 200_000, "it is not xml"),
        ("json", '["]",' * 200_000, "it is not json"),
        ("xml", "<a>" * 200_000 + "</a>" * 200_000, "(annotation)"),
    ],
    ids=range(10),
)
def test_a_wrong_annotation_is_named_and_leaves_no_database(kind, text, words):
    write_annotation(text)
    assert words in convert(f"--label_type={kind}", "--label_map_file=map", status=1)
    assert not Path("db").exists()
