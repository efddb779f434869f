"""Each of the forks' layers against its formula, and against that formula's central differences."""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import caffe
import fork_formulas as f
from fork_support import input_layer, layer_text, net_of
from support import assert_close, random

IMAGE = (2, 8, 5, 6)
# Inside, overlapping, partly and wholly outside, and back to front.
REGIONS = np.array(
    [
        [0, 0, 0, 21, 17],
        [1, 3, 5, 16.4, 12.6],
        [1, 4, 4, 9, 15],
        [0, -7, 9, 8, 30],
        [1, 40, 40, 50, 50],
        [0, 12, 10, 6, 4],
    ]
)
LABELS = np.arange(2 * 5 * 6).reshape(2, 5, 6) * 7 % 8
PLACES = np.array([0, 6, 9, 11, 17, 19, 27, 23, 34]).reshape(3, 3) + np.zeros((2, 8, 1, 1))
WEIGHTS = np.arange(np.prod(IMAGE)).reshape(IMAGE) % 5 / 8
CLASS_WEIGHTS = np.array([0.5, 2, 0, 1, 3, 1.5, 0.25, 1])
WEIGHTED = "weight_by_label_freqs: true " + " ".join(f"class_weighting: {w}" for w in CLASS_WEIGHTS)
HARD = [REGIONS, np.array([3, 1, 1, 5, 2, 4.0]), np.arange(6.0), np.arange(24.0).reshape(6, 4)]
VOLUME = (2, 3, 4, 5, 7)
SHAPES_3D = "kernel_shape { dim: [2, 3, 2] } stride_shape { dim: [1, 2, 3] } "
SHAPES_3D += "pad_shape { dim: [1, 1, 0] }"
WINDOWS_3D = ((2, 3, 2), (1, 2, 3), (1, 1, 0))


@dataclass(frozen=True)
class Case:
    layer: str
    # A shape stands for random values that get a gradient. An array is given, and gets none.
    inputs: list
    # From the inputs and then the blobs, to the top or a tuple of all tops. Only the first top
    # gets a gradient.
    formula: Callable
    phase: int = caffe.TRAIN
    # The blobs whose diff is not their gradient.
    unlearned: tuple = ()
    tops: int = 1


CASES = {
    "permute": Case(
        "Permute permute_param { order: [0, 2, 3, 1] }", [IMAGE], lambda x: x.transpose(0, 2, 3, 1)
    ),
    "permute_some": Case(
        "Permute permute_param { order: [3, 1] }", [VOLUME], lambda x: x.transpose(3, 1, 0, 2, 4)
    ),
    "permute_none": Case("Permute", [(1, 1, 1, 1)], lambda x: x),
    "shuffle": Case(
        "ShuffleChannel shuffle_channel_param { group: 2 }",
        [IMAGE],
        lambda x: f.shuffle_channels(x, 2),
    ),
    "reorg": Case("Reorg reorg_param { stride: 2 }", [(2, 8, 4, 6)], lambda x: f.reorg(x, 2)),
    "reorg_reverse": Case(
        "Reorg reorg_param { stride: 3 reverse: true }",
        [(2, 18, 2, 5)],
        lambda x: f.depth_to_space(x, 3),
    ),
    "normalize_pixels": Case(
        "Normalize norm_param { across_spatial: false channel_shared: false }",
        [IMAGE],
        lambda x, scale: f.unit_length(x, 1, scale),
    ),
    "normalize_items": Case(
        "Normalize norm_param { eps: 900 }",
        [IMAGE],
        lambda x, scale: f.unit_length(x, (1, 2, 3), scale, 900),
    ),
    "normalize_without_blob": Case("Normalize", [(3, 11)], lambda x: f.unit_length(x, 1)),
    "bn_training": Case(
        "BN bn_param { eps: 0.5 }",
        [IMAGE],
        lambda x, scale, shift, *_: f.batch_norm(x, scale, shift, 0.5),
        unlearned=(2, 3),
    ),
    "bn_testing": Case(
        "BN bn_param { momentum: 0.5 }",
        [IMAGE],
        lambda x, scale, shift, *stored: f.batch_norm(x, scale, shift, 1e-5, *stored),
        caffe.TEST,
        unlearned=(2, 3),
    ),
    "bn_frozen": Case(
        "BN bn_param { frozen: true }",
        [(2, 5, 3, 3)],
        lambda x, scale, shift, *stored: f.batch_norm(x, scale, shift, 1e-5, *stored),
        unlearned=(0, 1, 2, 3),
    ),
    "bn_segnet": Case(
        "BN bn_param { bn_mode: LEARN }",
        [IMAGE],
        lambda x, scale, shift: (
            f.batch_norm(x, scale, shift, 1e-9),
            x.mean((0, 2, 3), keepdims=True),
            x.var((0, 2, 3), keepdims=True),
        ),
        caffe.TEST,
        tops=3,
    ),
    "bn_segnet_inference": Case(
        "BN bn_param { bn_mode: INFERENCE }", [IMAGE], lambda x, scale, shift: x * scale + shift
    ),
    "scale_bias_training": Case(
        "BatchNorm batch_norm_param { scale_bias: true }",
        [IMAGE],
        lambda x, m, v, n, scale, shift: f.batch_norm(x, scale, shift, 1e-5),
        unlearned=(0, 1, 2),
    ),
    "scale_bias_testing": Case(
        "BatchNorm batch_norm_param { bias_filler { value: 1 } }",
        [IMAGE],
        lambda x, m, v, n, scale, shift: f.batch_norm(x, scale, shift, 1e-5, m, v),
        caffe.TEST,
        unlearned=(0, 1, 2),
    ),
    "axpy": Case("Axpy", [(2, 8, 1, 1), IMAGE, IMAGE], lambda a, x, y: a * x + y),
    "relu6": Case("ReLU6", [IMAGE], lambda x: x.clip(0, 6)),
    "relu6_leaky": Case(
        "ReLU6 relu6_param { negative_slope: 0.25 }",
        [IMAGE],
        lambda x: x.clip(0, 6) + x.clip(None, 0) / 4,
    ),
    "prelu_volume": Case(
        "PReLU", [VOLUME], lambda x, slope: np.where(x > 0, x, f.by_channel(slope, x) * x)
    ),
    "depthwise": Case(
        "DepthwiseConvolution convolution_param { num_output: 8 kernel_size: 3 pad: 1 stride: 2 }",
        [IMAGE],
        lambda x, w, b: f.convolve(x, w.reshape(8, 1, 3, 3), b, (2, 2), (1, 1)),
    ),
    "depthwise_forced": Case(
        "ConvolutionDepthwise convolution_param { num_output: 1 kernel_size: 3 }",
        [IMAGE],
        lambda x, w, b: f.convolve(x, w.reshape(8, 1, 3, 3), b, (1, 1), (0, 0)),
    ),
    "hole": Case(
        "Convolution convolution_param { num_output: 3 kernel_size: 3 pad: 2 hole: 2 }",
        [IMAGE],
        lambda x, w, b: f.convolve(x, w, b, (1, 1), (2, 2), dilation=2),
    ),
    "nd_convolution": Case(
        f"NdConvolution convolution_param {{ num_output: 4 {SHAPES_3D} }}",
        [VOLUME],
        lambda x, w, b: f.convolve(x, w.reshape(4, 3, *WINDOWS_3D[0]), b, *WINDOWS_3D[1:]),
    ),
    "nd_max": Case(
        f"NdPooling pooling_param {{ {SHAPES_3D} }}",
        [VOLUME],
        lambda x: f.windows(x, *WINDOWS_3D, -np.inf).max(-1),
    ),
    "nd_mean": Case(
        f"NdPooling pooling_param {{ pool: AVE {SHAPES_3D} }}",
        [VOLUME],
        lambda x: f.windows(x, *WINDOWS_3D).mean(-1),
    ),
    "nd_global_line": Case(
        "NdPooling pooling_param { global_pooling: true }",
        [(2, 3, 7)],
        lambda x: x.max(2, keepdims=True),
    ),
    "ceil_mode": Case(
        "Pooling pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }",
        [IMAGE],
        lambda x: f.windows(x, (3, 3), (2, 2), (0, 0)).max(-1),
    ),
    "interp_size": Case(
        "Interp interp_param { height: 13 width: 4 }", [IMAGE], lambda x: f.bilinear(x, 13, 4)
    ),
    "interp_one_pixel": Case(
        "Interp interp_param { height: 3 width: 1 }", [(2, 3, 1, 4)], lambda x: f.bilinear(x, 3, 1)
    ),
    "interp_zoom": Case(
        "Interp interp_param { zoom_factor: 3 }", [IMAGE], lambda x: f.bilinear(x, 13, 16)
    ),
    "interp_shrink": Case(
        "Interp interp_param { shrink_factor: 3 pad_beg: -1 pad_end: -2 }",
        [(1, 2, 10, 14)],
        lambda x: f.bilinear(x[:, :, 1:-2, 1:-2], 3, 4),
    ),
    "interp_like": Case(
        "Interp", [IMAGE, np.zeros((1, 1, 7, 9))], lambda x, like: f.bilinear(x, 7, 9)
    ),
    "upsample": Case(
        "Upsample upsample_param { scale_h: 3 scale_w: 2 }",
        [IMAGE],
        lambda x: x.repeat(3, 2).repeat(2, 3),
    ),
    "unpool": Case(
        "Upsample upsample_param { upsample_h: 5 upsample_w: 7 }",
        [(2, 8, 3, 3), PLACES],
        lambda x, places: f.unpool(x, places, 5, 7),
    ),
    "roi_pooling": Case(
        "ROIPooling roi_pooling_param { pooled_h: 2 pooled_w: 4 spatial_scale: 0.25 }",
        [IMAGE, REGIONS],
        lambda x, regions: f.roi_pool(x, regions, 2, 4, 0.25),
    ),
    "psroi_pooling": Case(
        "PSROIPooling psroi_pooling_param { output_dim: 2 group_size: 2 spatial_scale: 0.25 }",
        [IMAGE, REGIONS],
        lambda x, regions: f.psroi_pool(x, regions, 2, 0.25),
    ),
    "box_annotator": Case(
        "BoxAnnotatorOHEM box_annotator_ohem_param { roi_per_img: 2 }",
        HARD,
        lambda *given: f.hardest(*given, 2, -1),
        tops=2,
    ),
    "smooth_l1": Case("SmoothL1Loss", [IMAGE, IMAGE], lambda a, b: f.huber(a - b).sum() / 2),
    "smooth_l1_weighted": Case(
        "SmoothL1Loss smooth_l1_loss_param { sigma: 0.5 }",
        [IMAGE, IMAGE, WEIGHTS, WEIGHTS[..., ::-1]],
        lambda a, b, inner, outer: (outer * f.huber(inner * (a - b), 0.5)).sum() / 2,
    ),
    "smooth_l1_ohem": Case(
        "SmoothL1LossOHEM",
        [IMAGE, IMAGE, WEIGHTS],
        lambda a, b, w: (
            f.huber(w * (a - b)).sum() / 60,
            f.huber(w * (a - b)).sum(1, keepdims=True),
        ),
        tops=2,
    ),
    "l1": Case("L1Loss", [IMAGE, IMAGE], lambda a, b: abs(a - b).sum() / 2),
    "softmax_ohem": Case(
        "SoftmaxWithLossOHEM loss_param "
        "{ ignore_label: 3 normalization: PRE_FIXED pre_fixed_normalizer: 12 }",
        [IMAGE, LABELS],
        lambda x, y: (f.label_losses(x, y, 3).sum() / 12, f.softmax(x), f.label_losses(x, y, 3)),
        tops=3,
    ),
    "class_weights": Case(
        f"SoftmaxWithLoss loss_param {{ ignore_label: 3 {WEIGHTED} }}",
        [IMAGE, LABELS],
        lambda x, y: (f.label_losses(x, y, 3) * CLASS_WEIGHTS[LABELS]).sum() / (y != 3).sum(),
    ),
    "center_loss": Case(
        "CenterLoss center_loss_param { num_output: 4 }",
        [(5, 8, 1, 2), np.array([2, 0, 2, 3, 2])],
        lambda x, y, centres: ((x.reshape(5, -1) - centres[y]) ** 2).sum() / 10,
        unlearned=(0,),
    ),
    "dropout_unscaled": Case(
        "Dropout dropout_param { dropout_ratio: 0.25 scale_train: false }",
        [IMAGE],
        lambda x: x * 0.75,
        caffe.TEST,
    ),
}
TOLERANCES = {"fp32": 1e-4, "tf32": 3e-3, "fp16": 5e-3, "bf16": 3e-2}


def exact_values(shape, generator):
    """Every precision holds them exactly. They differ within a channel, and avoid 0 and 6."""
    rows = int(np.prod(shape[:2]))
    size = int(np.prod(shape)) // rows
    chosen = [generator.choice(np.arange(-255, 256, 2), size, replace=False) for _ in range(rows)]
    return np.reshape(chosen, shape) / 32


def build(case):
    """An image comes through a convolution that changes nothing but its type and layout."""
    text, sources, identities = "force_backward: true\n", [], []
    for i, given in enumerate(case.inputs):
        is_image = isinstance(given, tuple) and len(given) == 4
        sources.append(f"source{i}" if is_image else f"x{i}")
        text += input_layer(sources[i], given if isinstance(given, tuple) else given.shape)
        if is_image:
            identities.append(f"x{i}")
            text += f"""layer {{ name: "x{i}" type: "Convolution" bottom: "source{i}" top: "x{i}"
                convolution_param {{ num_output: {given[1]} kernel_size: 1 bias_term: false }} }}"""
    net = caffe.Net(text + layer_text(case.layer, len(sources), case.tops), case.phase)
    for name in identities:
        weights = net.params[name][0].data
        weights[:, :, 0, 0] = np.eye(len(weights))
    return net, [net.blobs[name] for name in sources] + list(net.params.get("it", []))


@functools.cache
def truth(name, shapes):
    """The operands, the tops, the first top's diff, and slopes as (operand, direction, value)."""
    case, generator = CASES[name], np.random.default_rng(zlib.crc32(name.encode()))
    operands = [exact_values(x, generator) if isinstance(x, tuple) else x for x in case.inputs]
    operands += [generator.integers(8, 32, shape) / 16 for shape in shapes[len(operands) :]]

    def tops_of(values):
        return case.formula(*values) if case.tops > 1 else (case.formula(*values),)

    tops = tops_of(operands)
    diff = generator.integers(-16, 17, tops[0].shape) / 16 if tops[0].ndim else np.float64(1)
    learned = [isinstance(x, tuple) for x in case.inputs]
    learned += [i not in case.unlearned for i in range(len(shapes) - len(learned))]
    slopes = []
    for k in np.flatnonzero(learned):
        size = operands[k].size
        directions = [np.eye(1, size, i) for i in generator.permutation(size)[:24]]
        directions += [generator.choice([-1, 1], size) / size**0.5 for _ in range(4)]
        for direction in (d.reshape(shapes[k]) for d in directions):
            ahead, behind = (
                tops_of([*operands[:k], operands[k] + step * direction, *operands[k + 1 :]])[0]
                for step in (1e-5, -1e-5)
            )
            slopes.append((k, direction, ((ahead - behind) * diff).sum() / 2e-5))
    return operands, tops, diff, slopes


def assert_near(got, want, tolerance):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * max(np.abs(want).max(), 1e-3))


@pytest.mark.parametrize("target", ["cpu fp32", *(f"gpu {name}" for name in TOLERANCES)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(request, name, target):
    device, precision = target.split()
    if device == "gpu":
        request.getfixturevalue("gpu")
    net, blobs = build(CASES[name])
    net.set_precision(precision)
    operands, tops, diff, slopes = truth(name, tuple(tuple(blob.shape) for blob in blobs))
    for _ in range(3):  # A GPU captures the second pass, and replays the third.
        for blob, values in zip(blobs, operands, strict=True):
            blob.data[...] = values
        net.forward()
        for i, want in enumerate(tops):
            assert_near(net.blobs[f"y{i}"].data, want, TOLERANCES[precision])
        net.clear_param_diffs()
        net.blobs["y0"].diff[...] = diff
        net.backward()
        for k in {slope[0] for slope in slopes}:
            own = [slope for slope in slopes if slope[0] == k]
            got = [(blobs[k].diff * direction).sum() for _, direction, _ in own]
            assert_near(got, [slope[2] for slope in own], 2 * TOLERANCES[precision])


@pytest.mark.parametrize("weight", [1, 0.01])
def test_centres_step_towards_their_items_whatever_the_loss_weight(device, weight):
    x, labels, centres = random(5, 3), np.array([2, 0, 2, 3, 2]), random(4, 3, seed=1)
    net = net_of(
        f"CenterLoss loss_weight: {weight} center_loss_param {{ num_output: 4 }}", x, labels
    )
    net.params["it"][0].data[...] = centres
    net.forward()
    net.backward()
    want = [(centres[c] - x[labels == c]).sum(0) / ((labels == c).sum() + 1) for c in range(4)]
    assert_close(net.params["it"][0].diff, want)
    assert_close(net.blobs["x0"].diff, weight * (x - centres[labels]) / 5)


@pytest.mark.parametrize(
    ("layer", "first"),
    [
        ("BN bn_param { momentum: 0.75 }", 2),
        ("BatchNorm batch_norm_param { scale_bias: true moving_average_fraction: 0.75 }", 0),
    ],
)
def test_statistics_are_moving_averages(device, layer, first):
    x = random(4, 8, 3, 3) + 2
    net = net_of(layer, x, phase=caffe.TRAIN)
    for blob in net.params["it"]:
        blob.data[...] = 1
    net.forward()
    blobs = [blob.data.ravel() for blob in net.params["it"]]
    assert_close(blobs.pop(first), 0.75 + x.mean((0, 2, 3)) / 4)
    assert_close(blobs.pop(first), 0.75 + x.var((0, 2, 3), ddof=1) / 4)
    assert_close(np.concatenate(blobs), 1)


def test_upsample_undoes_an_overlapping_pool_and_the_last_value_wins(device):
    net = caffe.Net(
        input_layer("x", (2, 3, 7, 9))
        + input_layer("values", (2, 3, 4, 5))
        + """layer { name: "pool" type: "Pooling" bottom: "x" top: "pooled" top: "mask"
                     pooling_param { kernel_size: 3 stride: 2 pad: 1 } }
             layer { name: "up" type: "Upsample" bottom: "values" bottom: "mask" top: "y"
                     upsample_param { pad_out_h: true pad_out_w: true } }""",
        caffe.TEST,
    )
    values = random(2, 3, 4, 5, seed=1)
    y = net.forward(x=random(2, 3, 7, 9), values=values)["y"]
    assert np.count_nonzero(y) < values.size
    assert_close(y, f.unpool(values, net.blobs["mask"].data, 7, 9))


@pytest.mark.parametrize(
    ("settings", "phase", "kept"),
    [("scale_train: false", caffe.TRAIN, 1), ("sample_weights_test: true", caffe.TEST, 2)],
)
def test_dropout_of_the_forks_drops_anew_in_each_pass(device, settings, phase, kept):
    net = net_of(f"Dropout dropout_param {{ {settings} }}", np.ones((4, 500)), phase=phase)
    first = net.forward()["y0"].copy()
    assert set(first.ravel()) == {0, kept}
    assert 0.45 < (first == 0).mean() < 0.55
    assert (net.forward()["y0"] != first).any()


def test_regions_may_be_none_or_not_finite(device):
    layer = "ROIPooling roi_pooling_param { pooled_h: 2 pooled_w: 2 }"
    net = net_of(layer, random(*IMAGE), [[0, np.nan, -np.inf, np.inf, 1e30]])
    assert np.isfinite(net.forward()["y0"]).all()
    net.blobs["x1"].reshape(0, 5)
    assert net.forward()["y0"].shape == (0, 8, 2, 2)
    net.blobs["x0"].diff[...] = 1
    net.backward()
    assert not net.blobs["x0"].diff.any()


@pytest.mark.parametrize(
    ("layer", "inputs", "message"),
    [
        ("Permute permute_param { order: 4 }", [IMAGE], "names axis 4 but .* with 4 axes"),
        ("Permute permute_param { order: [1, 1] }", [IMAGE], "axis 1 twice"),
        ("ShuffleChannel shuffle_channel_param { group: 3 }", [IMAGE], "must divide the channels"),
        ("Reorg", [IMAGE], "stride is 0 or missing"),
        ("Reorg reorg_param { stride: 2 }", [IMAGE], "divide the height"),
        ("Reorg reorg_param { stride: 4000000000 }", [IMAGE], "square must divide"),
        ("Normalize", [(3,)], "a batch and a channel axis"),
        ("BN", [IMAGE], "marks of neither"),
        ("BN bn_param { frozen: true bn_mode: LEARN }", [IMAGE], "marks of both"),
        ("Axpy", [IMAGE, IMAGE, IMAGE], "one value for each channel"),
        ("Interp", [IMAGE], "in one way"),
        ("Interp interp_param { height: 0 width: 3 }", [IMAGE], "cannot be 0 high"),
        ("Interp interp_param { zoom_factor: 2000000000 }", [IMAGE], "cannot be 8000000001 high"),
        ("Interp interp_param { zoom_factor: 2 pad_beg: -5 }", [IMAGE], "leave some pixels"),
        ("Upsample", [IMAGE], "scale is missing"),
        ("Upsample upsample_param { scale: 1.5 }", [IMAGE], "whole number"),
        ("Upsample upsample_param { upsample_h: 7 upsample_w: 6 }", [IMAGE], "whole multiples"),
        ("Upsample", [(1, 1, 1, 1), np.full((1, 1, 1, 1), 4)], "4 is out of range"),
        ("ROIPooling", [IMAGE, REGIONS], "pooled_h is 0"),
        (CASES["roi_pooling"].layer, [IMAGE, (3, 4)], "five numbers"),
        (CASES["roi_pooling"].layer, [(1, 8, 5, 6), REGIONS], "1 is out of range"),
        (CASES["psroi_pooling"].layer, [(2, 9, 5, 6), REGIONS], "group_size x group_size channels"),
        (CASES["box_annotator"].layer, [REGIONS, (5,), (6,), (6, 4)], "for each region"),
        ("SmoothL1Loss", [IMAGE, IMAGE, (2, 8)], 'bottom "x2" is 2x8'),
        ("SmoothL1Loss smooth_l1_loss_param { sigma: 0 }", [IMAGE, IMAGE], "sigma is 0"),
        (CASES["center_loss"].layer, [(2, 3), (3,)], "must be 2 labels"),
        (CASES["center_loss"].layer, [(1, 3), np.array([4])], "4 is out of range"),
        (CASES["class_weights"].layer, [(2, 3), (2,)], "8 times for 3 classes"),
        ("NdPooling pooling_param { kernel_shape { dim: 2 } }", [VOLUME], "1 values for the 3"),
        ("NdPooling pooling_param { kernel_size: 2 }", [VOLUME], "come from kernel_shape"),
        (f"Pooling pooling_param {{ {SHAPES_3D} }}", [VOLUME], "for the type NdPooling"),
        ("Pooling pooling_param { ceil_mode: true round_mode: FLOOR }", [IMAGE], "disagree"),
        ("Convolution convolution_param { hole: 2 dilation: 2 }", [IMAGE], "hole or dilation"),
    ],
)
def test_wrong_input_is_named(layer, inputs, message):
    arrays = [np.zeros(x) if isinstance(x, tuple) else x for x in inputs]
    with pytest.raises(caffe.Error, match=f'layer "it" .*{message}'):
        net_of(layer, *arrays, tops=2 if layer.startswith("Box") else 1).forward()
