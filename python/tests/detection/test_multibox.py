"""PriorBox and MultiBoxLoss, against their definitions."""

import itertools

import numpy as np
import pytest

import caffe
from box_formulas import (
    as_text,
    decode,
    encode,
    layer_net,
    overlaps,
    random_boxes,
    random_priors,
    run_layer,
    suppress,
)
from support import assert_close

IMAGES, CLASSES = 3, 4
MAPS = {"cells": np.zeros((2, 1, 3, 5)), "image": np.zeros((2, 3, 30, 60))}


def priors_by_formula(sizes, image=(60, 30), step=(12, 10), offset=0.5):
    centres = [((x + offset) * step[0], (y + offset) * step[1]) for y, x in np.ndindex(3, 5)]
    return np.array(
        [
            np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2]) / (*image, *image)
            for (x, y), (w, h) in itertools.product(centres, sizes)
        ]
    )


@pytest.mark.parametrize(
    ("settings", "boxes", "variances"),
    [
        ("min_size: 8", priors_by_formula([(8, 8)]), 0.1),
        (
            "min_size: [8, 20] max_size: [18, 45] aspect_ratio: [4, 0.25, 1] "
            "variance: [1, 2, 3, 4]",
            priors_by_formula(
                [(8, 8), (12, 12), (16, 4), (4, 16), (20, 20), (30, 30), (40, 10), (10, 40)]
            ),
            [1, 2, 3, 4],
        ),
        (
            "min_size: 20 aspect_ratio: 4 flip: false clip: true variance: 0.5 step: 7 offset: 0",
            priors_by_formula([(20, 20), (40, 10)], step=(7, 7), offset=0).clip(0, 1),
            0.5,
        ),
        (
            f"min_size: {list(range(1, 20))} img_h: 50 img_w: 40 step_h: 3 step_w: 4",
            priors_by_formula([(s, s) for s in range(1, 20)], (40, 50), (4, 3)),
            0.1,
        ),
        ("min_size: 8 img_size: 15", priors_by_formula([(8, 8)], (15, 15), (3, 5)), 0.1),
    ],
    ids=["plain", "shapes", "clipped", "many", "img_size"],
)
def test_prior_box(device, settings, boxes, variances):
    got = run_layer("PriorBox", f"prior_box_param {{ {settings} }}", **MAPS)
    want = np.stack([boxes, np.broadcast_to(variances, boxes.shape)])
    assert got.shape == (1, 2, boxes.size)
    assert_close(got.reshape(want.shape), want, 1e-6)


def match(boxes, objects, p):
    """Each prior's object or -1, its best overlap, and whether it may take part."""
    crossing = ((boxes < 0) | (boxes > 1)).any(1) & p.get("ignore_cross_boundary_bbox", False)
    table = overlaps(boxes, objects) * ~crossing[:, None]
    owner = np.full(len(boxes), -1)
    left = table.copy()
    while left.size and left.max() > 1e-6:
        prior, item = np.unravel_index(left.argmax(), left.shape)
        owner[prior], left[prior], left[:, item] = item, 0, 0
    best = table.max(1, initial=0)
    if p.get("match_type") != "BIPARTITE" and len(objects):
        joins = (owner < 0) & (best >= p.get("overlap_threshold", 0.5))
        owner[joins] = table.argmax(1)[joins]
    return owner, best, ~crossing


def image_loss(offsets, scores, priors, rows, p):
    """The summed loss of one image, and its number of matches."""
    priors, variances = priors.reshape(2, -1, 4)
    code, mining = p.get("code_type", "CORNER"), p.get("mining_type", "MAX_NEGATIVE")
    gain = 1 / variances if p.get("encode_variance_in_target") else np.ones_like(variances)
    predicted = decode(code, priors, offsets[:, 0] * variances * gain)
    boxes = priors if p.get("use_prior_for_matching", True) else predicted
    owner, best, allowed = match(boxes, rows[:, 3:7], p)
    matched = owner >= 0
    labels = np.full(len(priors), p.get("background_label_id", 0))
    labels[matched] = 1 if p.get("map_object_to_agnostic") else rows[owner[matched], 1]

    own = offsets[matched, 0 if p.get("share_location", True) else labels[matched]]
    targets = encode(code, priors[matched], rows[owner[matched], 3:7]) / variances[matched]
    error = np.abs(own * gain[matched] - targets)
    if p.get("bp_inside"):
        error *= (boxes[matched] >= 0) & (boxes[matched] <= 1)
    linear = (error >= 1) & (p.get("loc_loss_type") != "L2")
    box_loss = np.zeros(len(priors))
    box_loss[matched] = np.where(linear, error - 0.5, error**2 / 2).sum(1)
    wanted = np.eye(scores.shape[1])[labels]
    if p.get("conf_loss_type") == "LOGISTIC":
        wanted[~matched] *= mining != "NONE"
        class_loss = (np.logaddexp(0, scores) - wanted * scores).sum(1)
    else:
        class_loss = np.logaddexp.reduce(scores, 1) - (wanted * scores).sum(1)

    counted = np.ones(len(priors), bool)
    if mining != "NONE":
        of_all = mining == "HARD_EXAMPLE"
        pool = np.flatnonzero(of_all | (~matched & allowed & (best < p.get("neg_overlap", 0.5))))
        nms = p.get("nms_param", {"nms_threshold": 1})
        apart = (priors if p.get("use_prior_for_nms") else predicted)[pool]
        losses = (class_loss + box_loss)[pool]
        order = np.argsort(-losses, kind="stable")
        if "nms_param" in p:
            order = suppress(apart, losses, nms["nms_threshold"], nms.get("top_k"))
        count = p["sample_size"] if of_all else int(matched.sum() * p.get("neg_pos_ratio", 3))
        counted = np.isin(np.arange(len(priors)), pool[order[:count]]) & allowed
        counted |= matched & (not of_all)
    total = (class_loss + p.get("loc_weight", 1) * box_loss)[counted].sum()
    return total, (matched & counted).sum()


def loss_by_formula(offsets, scores, priors, objects, p):
    rows = objects.reshape(-1, 8).astype(float)
    rows = rows[(rows[:, 7] == 0) | p.get("use_difficult_gt", True)]
    count = priors.shape[2] // 4
    parts = [
        image_loss(x.reshape(count, -1, 4), y.reshape(count, -1), priors, rows[rows[:, 0] == n], p)
        for n, (x, y) in enumerate(zip(offsets, scores, strict=True))
    ]
    total, matches = np.sum(parts, axis=0)
    return total / max(matches, 1), total


def problem(p, priors=150, objects=9, seed=0):
    """The objects are in no order, and the last image has none."""
    random = np.random.default_rng(seed)
    classes = p.get("num_classes", CLASSES)
    rows = np.zeros((objects, 8), np.float32)
    rows[:, 0] = random.integers(IMAGES - 1, size=objects)
    rows[:, 1] = random.choice(np.delete(range(CLASSES), p.get("background_label_id", 0)), objects)
    rows[:, 3:7] = random_boxes(random, objects)
    rows[:, 7] = np.arange(objects) % 3 == 0
    boxes = priors * (1 if p.get("share_location", True) else classes)
    spread = 0.1 if p.get("encode_variance_in_target") else 0.7
    return {
        "offsets": random.normal(0, spread, (IMAGES, 4 * boxes)),
        "scores": random.normal(0, 2, (IMAGES, priors * classes)),
        "priors": random_priors(random, priors),
        "objects": rows.reshape(1, 1, -1, 8),
    }


def loss_net(p, inputs, more=""):
    settings = as_text({"num_classes": CLASSES, **p})
    return layer_net("MultiBoxLoss", f"multibox_loss_param {{ {settings} }} {more}", **inputs)


SETTINGS = [
    {},
    {"code_type": "CENTER_SIZE", "loc_weight": 2, "neg_pos_ratio": 1.5, "neg_overlap": 0.2},
    {"code_type": "CORNER_SIZE", "loc_loss_type": "L2", "bp_inside": True},
    {"code_type": "CENTER_SIZE", "encode_variance_in_target": True, "use_difficult_gt": False},
    {"match_type": "BIPARTITE", "background_label_id": 2},
    {"overlap_threshold": 0.2, "neg_pos_ratio": 100, "ignore_cross_boundary_bbox": True},
    {"use_prior_for_matching": False, "code_type": "CENTER_SIZE", "bp_inside": True},
    {"conf_loss_type": "LOGISTIC"},
    {"conf_loss_type": "LOGISTIC", "mining_type": "NONE"},
    {"share_location": False, "mining_type": "NONE", "ignore_cross_boundary_bbox": True},
    {"map_object_to_agnostic": True, "num_classes": 2},
    {"mining_type": "HARD_EXAMPLE", "sample_size": 40, "code_type": "CENTER_SIZE"},
    {"mining_type": "HARD_EXAMPLE", "sample_size": 20, "nms_param": {"nms_threshold": 0.3}},
    {"nms_param": {"nms_threshold": 0.2, "top_k": 25}, "use_prior_for_nms": True},
]


@pytest.mark.parametrize("p", SETTINGS, ids=as_text)
def test_loss_and_its_finite_differences(device, p):
    inputs = problem(p)
    net = loss_net(p, inputs, "loss_weight: 3")
    assert_close(net.blobs["out0"].data, loss_by_formula(**inputs, p=p)[0], 1e-4)
    net.backward()
    random = np.random.default_rng(1)
    for name, _ in itertools.product(("offsets", "scores"), range(3)):
        step = random.normal(0, 1e-8, inputs[name].shape)
        up, down = (
            loss_by_formula(**{**inputs, name: inputs[name] + s}, p=p)[0] for s in (step, -step)
        )
        slope = (net.blobs[name].diff * step).sum()
        assert slope * 1e8 == pytest.approx(3 * (up - down) / 2 * 1e8, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(("priors", "objects"), [(1300, 40), (20, 70), (60, 1100)])
def test_loss_when_objects_compete_and_change_in_number(device, priors, objects):
    net = loss_net({}, problem({}, priors, 1))
    inputs = problem({}, priors, objects, seed=2)
    net.blobs["objects"].reshape(*inputs["objects"].shape)
    for name, values in inputs.items():
        net.blobs[name].data[...] = values
    for _ in range(3):  # A GPU replays the later ones.
        assert_close(net.forward()["out0"], loss_by_formula(**inputs, p={})[0], 1e-4)


def test_of_equal_losses_the_first_priors_are_mined(device):
    inputs = problem({})
    inputs["scores"][:] = 0
    net = loss_net({}, inputs)
    net.backward()
    to_background = net.blobs["scores"].diff[0].reshape(-1, CLASSES)[:, 0]
    matches, negatives = np.flatnonzero(to_background > 0), np.flatnonzero(to_background < 0)
    assert list(negatives) == list(np.delete(range(150), matches)[: 3 * len(matches)])


@pytest.mark.parametrize(("mode", "divisor"), [("FULL", 450), ("BATCH_SIZE", 3), ("NONE", 1)])
def test_normalization(mode, divisor):
    inputs = problem({})
    net = loss_net({}, inputs, f"loss_param {{ normalization: {mode} }}")
    assert_close(net.blobs["out0"].data, loss_by_formula(**inputs, p={})[1] / divisor, 1e-4)


def test_a_batch_without_objects_has_no_loss(device):
    net = loss_net({}, {**problem({}), "objects": np.full((1, 1, 1, 8), -1)})
    net.backward()
    assert net.blobs["out0"].data == 0
    assert not net.blobs["scores"].diff.any()


@pytest.mark.parametrize(("label", "words"), [(0, "the background's"), (4, "from 0 to 3")])
def test_a_wrong_label_is_named(device, label, words):
    inputs = problem({})
    inputs["objects"][0, 0, 2, 1] = label
    with pytest.raises(caffe.Error, match=f'layer "it".*label {label}.*{words}'):
        loss_net({}, inputs)


@pytest.mark.parametrize(
    ("p", "changed", "words"),
    [
        ({"num_classes": 5}, {}, '"scores" is 3x600; with 150 priors and num_classes 5'),
        ({}, {"offsets": np.zeros((3, 8))}, "each image needs 600 offsets"),
        ({}, {"priors": np.zeros((1, 1, 600))}, "priors are 1 x 2 x"),
        ({}, {"objects": np.zeros(3)}, "rows of 8 values"),
        ({"do_neg_mining": False}, {}, "do_neg_mining is false"),
        ({"background_label_id": 4}, {}, "background_label_id is 4"),
    ],
)
def test_wrong_loss_settings(p, changed, words):
    with pytest.raises(caffe.Error, match=words):
        loss_net(p, {**problem({}), **changed})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("", "no min_size"),
        ("min_size: -1", "min_size is -1"),
        ("min_size: [1, 2] max_size: 3", "1 values of max_size for 2"),
        ("min_size: 1 variance: [1, 2]", "variance is given 2 times"),
        ("min_size: 1 step_h: 2", "step_w is 0"),
    ],
)
def test_wrong_prior_settings(settings, words):
    with pytest.raises(caffe.Error, match=words):
        run_layer("PriorBox", f"prior_box_param {{ {settings} }}", **MAPS)
