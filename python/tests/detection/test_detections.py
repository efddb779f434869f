"""The layers that list and judge boxes, and the solver's mAP, against their definitions."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import caffe
from box_formulas import (
    as_text,
    average_precision,
    decode,
    layer_net,
    random_priors,
    run_layer,
    suppress,
)
from support import BUILD, assert_close, run

PRIORS, CLASSES = 90, 4


def ssd_inputs(p, images=2):
    random = np.random.default_rng(0)
    boxes = PRIORS * (1 if p.get("share_location", True) else CLASSES)
    return {
        "offsets": random.normal(0, 0.4, (images, 4 * boxes)),
        "scores": random.dirichlet(np.ones(CLASSES), (images, PRIORS)).reshape(images, -1),
        "priors": random_priors(random, PRIORS),
    }


def detection_settings(p):
    return f"detection_output_param {{ num_classes: {CLASSES} {as_text(p)} }}"


def ssd_by_formula(offsets, scores, priors, p):
    priors, variances = priors.reshape(2, -1, 4)
    nms, rows = p.get("nms_param", {}), []
    for n in range(len(scores)):
        found = []
        for c in set(range(CLASSES)) - {p.get("background_label_id", 0)}:
            own = offsets[n].reshape(PRIORS, -1, 4)[:, 0 if p.get("share_location", True) else c]
            own = own if p.get("variance_encoded_in_target") else own * variances
            boxes = decode(p.get("code_type", "CORNER"), priors, own)
            score = scores[n, c::CLASSES]
            high = score > p.get("confidence_threshold", -1)
            boxes, score = (boxes.clip(0, 1) if p.get("clip") else boxes)[high], score[high]
            limits = nms.get("nms_threshold", 0.3), nms.get("top_k"), nms.get("eta", 1)
            found += [[n, c, score[i], *boxes[i]] for i in suppress(boxes, score, *limits)]
        best = sorted(found, key=lambda row: -row[2])[: p.get("keep_top_k")]
        rows += sorted(best, key=lambda row: row[1])
    return np.array(rows)[None, None]


SSD_SETTINGS = [
    {},
    {"code_type": "CENTER_SIZE", "nms_param": {"nms_threshold": 0.45, "top_k": 30}},
    {"code_type": "CENTER_SIZE", "keep_top_k": 20, "confidence_threshold": 0.2, "clip": True},
    {"code_type": "CORNER_SIZE", "share_location": False, "background_label_id": -1},
    {"code_type": "CENTER_SIZE", "variance_encoded_in_target": True, "background_label_id": 3},
    {"nms_param": {"nms_threshold": 0.8, "eta": 0.95}},
]


@pytest.mark.parametrize("p", SSD_SETTINGS, ids=as_text)
def test_detection_output(device, p):
    inputs = ssd_inputs(p)
    got = run_layer("DetectionOutput", detection_settings(p), **inputs)
    assert_close(got, ssd_by_formula(**inputs, p=p))


def test_without_detections_each_image_has_a_row_of_minus_ones(device):
    p = {"confidence_threshold": 1}
    got = run_layer("DetectionOutput", detection_settings(p), **ssd_inputs(p))
    assert got.tolist() == [[[[0] + [-1] * 6, [1] + [-1] * 6]]]


def saved_detections(kind, resize="", prefix=""):
    """Three batches of one image, with one box of class 1."""
    Path("sizes").write_text("007 100 200\n8 50 50\nlater 1 1\n")
    Path("map").write_text(
        " ".join(f'item {{ name: "{prefix}{n}0" label: {n} }}' for n in range(3))
    )
    net = layer_net(
        "DetectionOutput",
        f"""detection_output_param {{ num_classes: 3 confidence_threshold: 0.5 save_output_param {{
              output_directory: "out/put" output_name_prefix: "det_" output_format: "{kind}"
              label_map_file: "map" name_size_file: "sizes" num_test_image: 2 {resize} }} }}""",
        offsets=np.zeros((1, 4)),
        scores=[[0, 0.75, 0.25]],
        priors=[[[0.125, 0.375, 0.5, 1.25], [1, 1, 1, 1]]],
    )
    assert not list(Path("out/put").iterdir())
    net.forward()
    net.forward()
    return {path.name: path.read_text() for path in Path("out/put").iterdir()}


def test_detections_are_saved_for_voc():
    lines = "007 0.75 25 37 100 100\n8 0.75 6 18 25 50\n"
    assert saved_detections("VOC") == {"det_10.txt": lines, "det_20.txt": ""}


def test_a_class_name_does_not_lead_out_of_the_folder():
    with pytest.raises(caffe.Error, match=r'"/\.\./10", which cannot be part of a file'):
        saved_detections("VOC", prefix="/../")


def test_detections_are_saved_for_ilsvrc_without_the_padding():
    resize = "resize_param { resize_mode: FIT_LARGE_SIZE_AND_PAD height: 64 width: 64 }"
    lines = "007 1 0.75 25 25 100 100\n8 1 0.75 6 18 25 50\n"
    assert saved_detections("ILSVRC", resize) == {"det_.txt": lines}


def test_detections_are_saved_for_coco():
    assert json.loads(saved_detections("COCO")["det_.json"]) == [
        {"image_id": 7, "category_id": 10, "score": 0.75, "bbox": [25, 37.5, 75, 62.5]},
        {"image_id": 8, "category_id": 10, "score": 0.75, "bbox": [6.25, 18.75, 18.75, 31.25]},
    ]


OBJECTS = [
    [0, 1, 0, 0.0, 0.0, 0.4, 0.4, 0],
    [0, 1, 1, 0.5, 0.5, 0.9, 0.9, 1],
    [1, 2, 0, 0.0, 0.0, 0.2, 0.2, 0],
    [1, 1, 0, 0.5, 0.0, 0.9, 0.4, 0],
]
DETECTIONS = [
    [0, 1, 0.6, 0.0, 0.0, 0.4, 0.4],  # A better score takes its object.
    [0, 1, 0.9, 0.0, 0.0, 0.4, 0.3],
    [0, 1, 0.5, 0.5, 0.5, 0.9, 0.9],  # Of the difficult one.
    [0, 2, 0.8, 0.0, 0.0, 0.2, 0.2],  # In the wrong image.
    [1, 2, 0.7, 0.0, 0.0, 0.2, 0.08],  # Overlaps by 0.4, or in 10x10 whole pixels by 0.6.
    [1, 1, 0.3, 0.5, 0.0, 0.9, 0.4],
]


@pytest.mark.parametrize(
    ("settings", "objects", "difficult", "narrow"),
    [
        ("", 3, [1, 0], [0, 1]),
        ("evaluate_difficult_gt: false overlap_threshold: 0.35", 2, [0, 0], [1, 0]),
        ('name_size_file: "sizes"', 3, [1, 0], [1, 0]),
    ],
)
def test_detection_evaluate(device, settings, objects, difficult, narrow):
    Path("sizes").write_text("a 1000 1000\nb 10 10\n")
    got = run_layer(
        "DetectionEvaluate",
        f"detection_evaluate_param {{ num_classes: 4 {settings} }}",
        detections=[[DETECTIONS]],
        objects=[[OBJECTS]],
    )
    counts = [[-1, c + 1, count, -1, -1] for c, count in enumerate([objects, 1, 0])]
    first = [[0, 1, 0.9, 1, 0], [0, 1, 0.6, 0, 1], [0, 1, 0.5, *difficult], [0, 2, 0.8, 0, 1]]
    assert_close(got, [[[*counts, *first, [1, 1, 0.3, 1, 0], [1, 2, 0.7, *narrow]]]])


def test_detection_evaluate_counts_images_that_have_no_rows():
    """The second image is empty, so the next batch starts with the third, of 10 x 10 pixels."""
    Path("sizes").write_text("a 1000 1000\nb 1000 1000\nc 10 10\nd 1000 1000\n")
    net = caffe.Net(
        """layer { name: "in" type: "Input" top: "images" top: "objects" input_param {
                   shape { dim: [2, 1, 1, 7] } shape { dim: [1, 1, 1, 8] } } }
        layer { name: "rows" type: "Slice" bottom: "images" top: "found" top: "rest"
                slice_param { axis: 0 } }
        layer { name: "it" type: "DetectionEvaluate" bottom: "found" bottom: "objects" top: "out"
                detection_evaluate_param { num_classes: 3 name_size_file: "sizes" } }""",
        caffe.TEST,
    )
    net.blobs["images"].data[...] = [0, *DETECTIONS[4][1:]]
    net.blobs["objects"].data[...] = [0, *OBJECTS[2][1:]]
    assert [net.forward()["out"][0, 0, -1, 3] for _ in range(3)] == [0, 1, 0]


def test_saved_detections_go_on_after_a_resume():
    Path("sizes").write_text("a 10 10\nb 20 20\n")
    Path("map").write_text('item { name: "none" label: 0 } item { name: "cat" label: 1 }')
    Path("solver").write_text("""train_net_param {
        layer { name: "in" type: "DummyData" top: "offsets" top: "scores" top: "priors"
                dummy_data_param { shape { dim: [1, 4] } shape { dim: [1, 2] }
                                   shape { dim: [1, 2, 4] } data_filler { value: 0.5 } } }
        layer { name: "it" type: "DetectionOutput" bottom: "offsets" bottom: "scores"
                bottom: "priors" top: "found" detection_output_param { num_classes: 2
                  save_output_param { output_directory: "out" output_format: "VOC"
                                      label_map_file: "map" name_size_file: "sizes" } } } }
        base_lr: 0 lr_policy: "fixed" snapshot: 1 snapshot_prefix: "s" solver_mode: CPU""")
    caffe.get_solver("solver").step(1)
    resumed = caffe.get_solver("solver")
    resumed.restore("s_iter_1.solverstate")
    resumed.step(1)
    assert [line[0] for line in Path("out/cat.txt").read_text().splitlines()] == ["a", "b"]


@pytest.mark.parametrize("version", ["11point", "MaxIntegral", "Integral"])
def test_the_solver_logs_the_mean_average_precision(device, version):
    """Each class has ten objects in a row, and each detection is of one of them or of nothing."""
    random = np.random.default_rng(3)
    boxes = np.array([[x / 20, 0, (x + 1) / 20, 1] for x in range(20)])
    objects = [[0, c, 0, *box, 0] for c in (1, 2) for box in boxes[:10]]
    detections, precisions = [], []
    for c in (1, 2):
        places, scores = random.permutation(20)[:14], random.random(14)
        detections += [[0, c, s, *boxes[i]] for i, s in zip(places, scores, strict=True)]
        precisions.append(average_precision([*scores] * 2, [*(places < 10)] * 2, 20, version))
    constants = "".join(
        f"""layer {{ name: "{name}" type: "Parameter" top: "{name}" param {{ lr_mult: 0 }}
              parameter_param {{ shape {{ dim: {list(np.shape([[rows]]))} }} }}
              blobs {{ shape {{ dim: {list(np.shape([[rows]]))} }}
                       data: {np.ravel(rows).tolist()} }} }}"""
        for name, rows in (("found", detections), ("objects", objects))
    )
    Path("solver").write_text(f"""
        net_param {{ {constants}
          layer {{ name: "eval" type: "DetectionEvaluate" bottom: "found" bottom: "objects"
                   top: "eval" detection_evaluate_param {{ num_classes: 4 }} }} }}
        eval_type: "detection" ap_version: "{version}" show_per_class_result: true
        test_iter: 2 test_interval: 1 max_iter: 0 lr_policy: "fixed"
        snapshot_best: "eval" snapshot_prefix: "s" """)
    log = run(BUILD / "tools/caffe", "train", "--solver=solver", *["--gpu=0"] * (device == "gpu"))
    assert_close(np.double(re.findall(r"\] class\d: (\S+)", log.stderr)), [*precisions, 0])
    for line in (r"    Test net output #0: eval = (\S+)", r"best eval so far is (\S+),"):
        assert_close(np.double(re.findall(line, log.stderr)), [sum(precisions) / 3])
    assert "which count as 0 in eval: 3" in log.stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('eval_type: "boxes"', 'eval_type is "boxes"'),
        ('ap_version: "11"', 'ap_version is "11"'),
        ('eval_type: "detection" test_iter: 1 test_interval: 1', "no test net ends in a Detection"),
    ],
)
def test_wrong_solver_settings(settings, words):
    net = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 1 } } }'
    with pytest.raises(caffe.Error, match=words):
        caffe.get_solver(f'net_param {{ {net} }} lr_policy: "fixed" {settings}')


ANCHORS = np.array([[10, 14], [23, 27], [37, 58], [81, 82]])
YOLO = f"""yolov3_detection_output_param {{ num_classes: 3 num_box: 2 confidence_threshold: 0.3
  biases: {ANCHORS.ravel().tolist()} mask: [2, 3, 0, 1] anchors_scale: [32, 16] }}"""


def yolo_inputs():
    random = np.random.default_rng(0)
    return {"coarse": random.normal(size=(2, 16, 3, 4)), "fine": random.normal(size=(2, 16, 6, 8))}


def test_yolo_detection_output(device):
    inputs, want = yolo_inputs(), []
    for n in range(2):
        rows = []
        for maps, anchors in zip(inputs.values(), (ANCHORS[2:], ANCHORS[:2]), strict=True):
            raw = maps[n].reshape(2, 8, *maps.shape[2:]).transpose(0, 2, 3, 1)
            for a, y, x, c in np.ndindex(*raw.shape[:3], 3):
                squashed = 1 / (1 + np.exp(-raw[a, y, x]))
                centre = (squashed[:2] + np.array([x, y])) / maps.shape[:1:-1]
                half = np.exp(raw[a, y, x, 2:4]) * anchors[a] / (128, 96) / 2
                rows.append(
                    [n, c + 1, squashed[4] * squashed[5 + c], *(centre - half), *(centre + half)]
                )
        rows = np.array([row for row in rows if row[2] > 0.3])
        want += list(rows[suppress(rows[:, 3:], rows[:, 2], 0.45)])
    assert_close(run_layer("Yolov3DetectionOutput", YOLO, **inputs), [[want]])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("num_box: 2", "num_box: 1", '"coarse" is 2x16x3x4; it must be 2 images of 8 channels'),
        ("[2, 3,", "[2, 4,", "mask names anchor 4"),
        ("[32, 16]", "32", "anchors_scale is given 1 times"),
        ("num_box: 2", "gaussian_box: true", "gaussian_box is not supported"),
    ],
)
def test_wrong_yolo_settings(old, new, words):
    with pytest.raises(caffe.Error, match=words):
        run_layer("Yolov3DetectionOutput", YOLO.replace(old, new), **yolo_inputs())


# The nine anchors of Faster R-CNN's first cell, by half their width and height about (7.5, 7.5).
HALVES = [(w * s / 2, h * s / 2) for w, h in ((23, 12), (16, 16), (11, 22)) for s in (8, 16, 32)]


def proposal_inputs(images, info):
    random = np.random.default_rng(0)
    return {
        "scores": random.random((images, 18, 12, 15)),
        "offsets": random.normal(0, 0.5, (images, 36, 12, 15)),
        "info": np.array(info, np.float32),
    }


@pytest.mark.parametrize("info", [[[190, 240, 1.5]], [[190, 240, 1, 4], [150, 200, 3, 1]]])
def test_proposal(device, info):
    inputs, want = proposal_inputs(2, info), []
    anchors = np.array(
        [
            np.array([-w, -h, w, h]) + 8 + 16 * np.array([x, y, x, y])
            for y, x in np.ndindex(12, 15)
            for w, h in HALVES
        ]
    )
    for n in range(2):
        height, width, *scales = info[n % len(info)]
        offsets = inputs["offsets"][n].transpose(1, 2, 0).reshape(-1, 4)
        boxes = decode("CENTER_SIZE", anchors, offsets).clip(0, [width - 1, height - 1] * 2)
        large = (boxes[:, 2:] - boxes[:, :2] + 1 >= 16 * np.array(scales[::-1])).all(1)
        boxes, scores = boxes[large], inputs["scores"][n, 9:].transpose(1, 2, 0).ravel()[large]
        want += [
            [n, *boxes[i], scores[i]] for i in suppress(boxes, scores, 0.7, 200, margin=1)[:50]
        ]
    settings = "proposal_param { pre_nms_topn: 200 post_nms_topn: 50 }"
    net = layer_net("Proposal", settings, tops=2, **inputs)
    assert_close(np.column_stack([net.blobs["out0"].data, net.blobs["out1"].data]), want, 1e-3)


def test_proposal_counts_its_anchors():
    with pytest.raises(caffe.Error, match="the 3 anchors of ratio and scale need images of 6"):
        run_layer("Proposal", "proposal_param { scale: 8 }", **proposal_inputs(1, [[9, 9, 1]]))
