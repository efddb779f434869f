"""The layers for text, faces, flow, video and today's losses, against formulas in fp64.

Gradients are held against central differences of the same formulas.
"""

import itertools

import numpy as np
import pytest
from scipy import ndimage, signal, special

import caffe
from fork_support import input_layer, net_of
from support import assert_close, random

SCORES, LABELS = random(3, 5, 2, 3), np.array([[0, 4, 2, 9, 1, 1], [3] * 6, [9, 9, 0, 1, 2, 4]])
HOT = (LABELS[:, None] == np.arange(5)[:, None]).reshape(SCORES.shape)
SOFT = special.softmax(random(3, 5, 2, 3, seed=1), axis=1)
WEIGHTS = np.array([1, 2, 0.5, 3, 1]).reshape(5, 1, 1)
IMAGES, VIDEO = (random(2, 3, 6, 7), random(2, 3, 6, 7, seed=1)), random(1, 2, 5, 6, 5)
ROWS, CLASSES = random(6, 4), np.array([0, 1, 2, 2, 1, 0])
WORDS = np.array([[1, 1, 0], [2, 0, 1], [0, 0, 0], [1, 1, 1]])


def cross_entropy(x, targets, gamma=0, weights=1, smoothing=0):
    p, weighted = special.softmax(x, axis=1), targets * weights
    weighted = (1 - smoothing) * weighted + smoothing * weighted.mean(axis=1, keepdims=True)
    return -(weighted * (1 - p) ** gamma * np.log(p)).sum() / targets.sum()


def dice(x):
    p = special.softmax(x, axis=1) * HOT.any(axis=1, keepdims=True)
    return 1 - np.mean((2 * (p * HOT).sum((0, 2, 3)) + 1) / ((p + HOT).sum((0, 2, 3)) + 1))


def correlation(a, b, patch=1, reach=2, pad=2, stride=1, step=1, compare=np.multiply):
    a, b = (np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]) for x in (a, b))
    moves = range(-(reach // step) * step, reach + 1, step)
    pairs = [compare(a, np.roll(b, (-y, -x), (2, 3))).mean(1) for y in moves for x in moves]
    means = ndimage.uniform_filter(np.stack(pairs, 1), (1, 1, patch, patch))
    border = reach + patch // 2
    return means[..., border:-border:stride, border:-border:stride]


def warp(images, flows):
    places = np.indices(images.shape[2:]) + flows[:, ::-1]
    pairs = zip(images, places, strict=True)
    return np.array([[ndimage.map_coordinates(c, at, order=1) for c in x] for x, at in pairs])


def sphere_face(x, w):
    plain, length = x @ unit(w).T, np.linalg.norm(x, axis=1, keepdims=True)
    angle = np.arccos(plain / length)
    k = np.floor(4 * angle / np.pi)
    margin = (length * ((-1) ** k * np.cos(4 * angle) - 2 * k) + 1.5 * plain) / 2.5
    return np.where(CLASSES[:, None] == np.arange(3), margin, plain)


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def lstm(x, from_x, from_h, bias):
    h = c = np.zeros((x.shape[1], 2))
    outputs = []
    for step in x:
        i, f, o, g = np.split(step @ from_x.T + h @ from_h.T + bias, 4, axis=1)
        c = special.expit(f) * c + special.expit(i) * np.tanh(g)
        outputs.append(h := special.expit(o) * np.tanh(c))
    return np.array(outputs)


def collapsed(path):
    return [label for label, _ in itertools.groupby(path) if label != 0]


def ctc_sum(x):
    """Over every path. The last word does not fit into the steps, and counts for nothing."""
    p, total = special.softmax(x, axis=2), 0
    for stream, word in enumerate(WORDS[:-1]):
        paths = itertools.product(range(3), repeat=len(x))
        right = [path for path in paths if collapsed(path) == list(word[word > 0])]
        total -= np.log(sum(p[range(len(x)), stream, path].prod() for path in right))
    return total


def convolve_video(x, w, bias):
    x = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0), (0, 0)])
    planes = [signal.correlate(x[0], each, "valid")[0, :, ::2, ::2] for each in w]
    return (np.array(planes) + bias[:, None, None, None])[None]


def pool_video(x):
    x = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 0), (0, 1)], constant_values=-9)
    return x.reshape(1, 2, 3, 2, 3, 2, 3, 2).max((3, 5, 7))


IGNORING = "loss_param { ignore_label: 9 %s }"
WEIGHTED = "weight_by_label_freqs: true class_weighting: [1, 2, 0.5, 3, 1] label_smoothing: 0.2"
# The layer, the bottoms with gradients, the others, and the formula of the first and the blobs.
CASES = {
    "soft": ("SoftmaxWithLoss", [SCORES], [SOFT], lambda x: cross_entropy(x, SOFT)),
    "focal": (
        "SoftmaxWithLoss " + IGNORING % "focal_gamma: 1.5", [SCORES], [LABELS],
        lambda x: cross_entropy(x, HOT, gamma=1.5),
    ),
    "weighted": (
        f"SoftmaxWithLoss loss_param {{ {WEIGHTED} }}", [SCORES], [SOFT],
        lambda x: cross_entropy(x, SOFT, weights=WEIGHTS, smoothing=0.2),
    ),
    "dice": ("DiceLoss " + IGNORING % "", [SCORES], [LABELS], dice),
    "correlation": (
        "Correlation correlation_param { pad: 2 kernel_size: 1 max_displacement: 2 }", IMAGES, [],
        correlation,
    ),
    "patches": (
        "Correlation correlation_param { pad: 3 kernel_size: 3 max_displacement: 3 stride_1: 2 "
        "stride_2: 2 correlation_type: SUBTRACT }", IMAGES, [],
        lambda a, b: correlation(a, b, 3, 3, 3, 2, 2, lambda p, q: abs(p - q)),
    ),
    "warp": ("Warp", [random(2, 2, 9, 8), 2 * random(2, 2, 9, 8, seed=2)], [], warp),
    "sphere_face": (
        "MarginInnerProduct margin_inner_product_param { num_output: 3 type: QUADRUPLE base: 3 "
        "gamma: 1 }", [ROWS], [CLASSES], sphere_face,
    ),
    "am_softmax": (
        "LabelSpecificAdd label_specific_add_param { bias: -0.1 }", [ROWS], [CLASSES],
        lambda x: x - 0.1 * (x > 0.1) * (CLASSES[:, None] == np.arange(4)),
    ),
    "unit_weights": (
        "InnerProduct inner_product_param { num_output: 3 normalize: true bias_term: false }",
        [ROWS], [], lambda x, w: x @ unit(w).T,
    ),
    "unit_pixels": ('Normalize normalize_param { normalize_type: "L2" }', [SCORES], [], unit),
    "lstm": ("Lstm lstm_param { num_output: 2 }", [random(4, 3, 5)], [], lstm),
    "flip": ("Flip flip_param { flip_height: true }", [SCORES], [], lambda x: x[..., ::-1, ::-1]),
    "transpose": (
        "Transpose transpose_param { dim: [3, 2, 0, 1] }", [SCORES], [],
        lambda x: x.transpose(3, 2, 0, 1),
    ),
    "convolution3d": (
        "Convolution3D convolution3d_param { num_output: 2 kernel_size: 2 kernel_depth: 3 "
        "stride: 2 temporal_pad: 1 }", [VIDEO], [], convolve_video,
    ),
    "pooling3d": (
        "Pooling3D pooling3d_param { kernel_size: 2 kernel_depth: 2 stride: 2 "
        "temporal_stride: 2 }", [VIDEO], [], pool_video,
    ),
}  # fmt: skip


def differences(function, arrays, index):
    slopes = np.zeros(arrays[index].shape)
    for place in np.ndindex(slopes.shape):
        for sign in (1, -1):
            moved = [array.astype(np.float64) for array in arrays]
            moved[index][place] += sign * 1e-6
            slopes[place] += sign * function(*moved) / 2e-6
    return slopes


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_follow_the_formula(device, name):
    layer, features, others, formula = CASES[name]
    net = net_of(layer, *features, *others, phase=caffe.TRAIN)
    for seed, blob in enumerate(net.params.get("it", ())):
        blob.data[...] = random(*blob.shape, seed=seed + 5)
    blobs = [*(net.blobs[f"x{i}"] for i in range(len(features))), *net.params.get("it", ())]
    arrays = [blob.data.astype(np.float64) for blob in blobs]
    y = net.forward()["y0"]
    assert_close(y, formula(*arrays), 1e-4)
    net.blobs["y0"].diff[...] = dy = random(*y.shape, seed=9) if y.shape else 1
    net.backward()
    for index, blob in enumerate(blobs):
        assert_close(
            blob.diff, differences(lambda *a: (formula(*a) * dy).sum(), arrays, index), 2e-4
        )


def test_ctc_has_the_mean_loss_and_the_gradient_of_the_sum(device):
    x = random(4, 4, 3)
    net = net_of("CtcLoss ctc_loss_param { alphabet_size: 3 time_step: 4 }", x, WORDS)
    assert_close(net.forward()["y0"], ctc_sum(x) / 4, 1e-4)
    net.backward()
    assert_close(net.blobs["x0"].diff, differences(ctc_sum, [x], 0), 1e-4)


def test_the_decoder_and_the_accuracy_collapse_the_best_path(device):
    paths = np.array([[1, 0, 1, 1], [2, 2, 1, 0], [0, 0, 0, 2], [1, 1, 1, 1]])
    scores, goes_on = np.eye(3)[paths], np.ones((4, 4))
    goes_on[0], goes_on[2, 1] = 0, 0
    decoder = net_of(
        "CTCGreedyDecoder ctc_decoder_param { blank_index: 0 }", scores.swapaxes(0, 1), goes_on
    )
    assert decoder.forward()["y0"][:, :2, 0, 0].tolist() == [[1, 1], [2, -1], [2, -1], [1, -1]]
    assert net_of("LabelsequenceAccuracy", scores, WORDS).forward()["y0"] == 0.5


def test_a_ctc_reader_learns_rendered_digits(device):
    from PIL import Image, ImageDraw

    def batches(seed):
        dice = np.random.default_rng(seed)
        while True:
            words = [dice.integers(10, size=dice.integers(1, 5)) for _ in range(32)]
            pictures = [Image.new("L", (48, 12)) for _ in words]
            for picture, word in zip(pictures, words, strict=True):
                ImageDraw.Draw(picture).text((dice.integers(8), -1), " ".join(map(str, word)), 255)
            labels = [np.pad(word, (0, 4 - len(word)), constant_values=10) for word in words]
            yield {"x": np.float32(pictures)[:, None] / 128, "word": np.float32(labels)}

    layers = caffe.layers
    n, filled = caffe.NetSpec(), {"weight_filler": {"type": "xavier"}}
    n.x, n.word = layers.Input(shape=[{"dim": [32, 1, 12, 48]}, {"dim": [32, 4]}], ntop=2)
    strips = layers.Convolution(n.x, num_output=48, kernel_h=12, kernel_w=8, stride=2, **filled)
    steps = layers.Flatten(layers.Transpose(layers.ReLU(strips), dim=[3, 0, 1, 2]), axis=2)
    flags = layers.ContinuationIndicator(time_step=21, batch_size=32)
    memory = layers.LSTM(steps, flags, recurrent_param={"num_output": 48, **filled})
    n.scores = layers.InnerProduct(memory, num_output=11, axis=2, **filled)
    n.loss = layers.CtcLoss(n.scores, n.word, blank_label=10)
    n.right = layers.LabelsequenceAccuracy(
        layers.Permute(n.scores, order=[1, 0]), n.word, blank_label=10
    )
    solver = caffe.get_solver(
        'type: "Adam" base_lr: 0.01 momentum: 0.9 lr_policy: "cosine" max_iter: 400', n
    )
    solver.fit(batches(0))
    assert solver.net.forward(**next(batches(1)))["right"] > 0.9


def test_segmentation_scores_leave_out_absent_classes(device):
    labels, found = np.array([[[0, 0, 1, 255, 1, 1]]]), np.array([[[0, 1, 1, 0, 2, 1]]])
    scores = np.moveaxis(np.eye(4)[found], 3, 1)
    wanted = [3 / 5, (1 / 2 + 2 / 3) / 2, (1 / 2 + 2 / 4 + 0) / 3]
    assert_close(net_of("SegAccuracy", scores, labels).forward()["y0"].ravel(), wanted)


@pytest.mark.parametrize("masks", [False, True])
def test_mixed_labels_say_how_much_of_each_image_shows(device, masks):
    count = 400
    labels = np.arange(count) % 2
    images = np.tile(labels.reshape(-1, 1, 1, 1), (1, 2, 16, 12))
    layer = "Mixup mixup_param { num_classes: 2 mixup_alpha: 2 cutmix_alpha: 1 }"
    net = net_of(layer, images, images[:, :1] if masks else labels, tops=2, phase=caffe.TRAIN)
    first = net.forward()["y0"].copy()
    mixed, soft = map(net.forward().get, ("y0", "y1"))
    assert (first != mixed).any()
    assert_close(soft.sum(1), 1)
    assert_close(soft[:, 1], mixed[:, 0] if masks else mixed.mean((1, 2, 3)), 1e-4)
    blends = mixed[(mixed % 1 != 0).all((1, 2, 3)), 0, 0, 0]
    assert 160 < len(blends) < 240
    assert abs(blends.var() - 1 / 20) < 0.012  # That of Beta(2, 2).


def test_yolo_pulls_one_anchor_to_each_object(device):
    x = random(2, 14, 3, 4)
    objects = np.zeros((2, 15))
    objects[1, :5] = 1, 0.6, 0.5, 0.4, 0.3
    settings = (
        "num: 2 num_class: 2 coord_scale: 1 thresh: 2 biases: [9, 9, 20, 10, 50, 30] mask: [1, 2]"
    )
    net = net_of(f"Yolov3 yolov3_param {{ {settings} }}", x, objects)
    raw, errors = x.reshape(2, 2, 7, 3, 4), np.zeros((2, 2, 7, 3, 4))
    errors[:, :, 4] = special.expit(raw[:, :, 4])
    own = raw[1, 1, :, 1, 2]
    values = np.concatenate([special.expit(own[:2]), own[2:4], special.expit(own[4:])])
    targets = [0.4, 0.5, np.log(0.4 * 128 / 50), np.log(0.3 * 96 / 30), 1, 0, 1]
    errors[1, 1, :, 1, 2] = (values - targets) * ([2 - 0.12] * 4 + [1] * 3)
    assert_close(net.forward()["y0"], (errors**2).sum() / 2, 1e-4)
    net.backward()
    assert_close(net.blobs["x0"].diff, errors.reshape(x.shape) / 2, 1e-4)


def test_auto_crop_lines_an_enlarged_blob_up_with_the_image():
    n, layers = caffe.NetSpec(), caffe.layers
    n.x = layers.Input(shape={"dim": [1, 1, 16, 20]})
    padded = layers.Convolution(n.x, num_output=1, kernel_size=1, pad=4, weight_filler={"value": 1})
    small = layers.Pooling(padded, pool="AVE", kernel_size=2, stride=2)
    window = {"num_output": 1, "kernel_size": 4, "stride": 2, "weight_filler": {"type": "bilinear"}}
    n.y = layers.AutoCrop(layers.Deconvolution(small, convolution_param=window), n.x)
    ramp = np.float32(np.add.outer(np.arange(16), 3 * np.arange(20)))
    y = caffe.Net(n.to_proto(), caffe.TEST).forward(x=ramp[None, None])["y"]
    assert_close(y[0, 0, 1:-1, 1:-1], ramp[1:-1, 1:-1])


def test_each_prior_comes_at_each_offset():
    text = input_layer("cells", (1, 1, 1, 1)) + input_layer("image", (1, 1, 10, 10))
    text += """layer { name: "p" type: "PriorBox" bottom: "cells" bottom: "image" top: "p"
                 prior_box_param { min_size: [2, 4] offset_h: [0.5, 1] offset_w: [0.5, 0.25] } }"""
    boxes = caffe.Net(text, caffe.TEST).forward()["p"][0, 0].reshape(-1, 2, 2)
    assert_close(boxes.mean(1), [[0.5, 0.5], [0.25, 1]] * 2)
    assert_close(np.diff(boxes, axis=1)[:, 0, 0], [0.2, 0.2, 0.4, 0.4])
