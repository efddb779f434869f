"""The forks' layers in whole passes. Their formulas are rows of the C++ tests in test/layers."""

import numpy as np
import pytest

import caffe
from fork_support import input_layer, net_of
from support import assert_close, random

IMAGE = (2, 8, 5, 6)
VOLUME = (2, 3, 4, 5, 7)
REGIONS = np.array([[0, 0, 0, 21, 17], [1, 3, 5, 16.4, 12.6]])
ROI_POOLING = "ROIPooling roi_pooling_param { pooled_h: 2 pooled_w: 4 spatial_scale: 0.25 }"
PSROI_POOLING = "PSROIPooling psroi_pooling_param { output_dim: 2 group_size: 2 spatial_scale: 1 }"
BOX_ANNOTATOR = "BoxAnnotatorOHEM box_annotator_ohem_param { roi_per_img: 2 }"
CENTER_LOSS = "CenterLoss center_loss_param { num_output: 4 }"
WEIGHTED = "SoftmaxWithLoss loss_param { weight_by_label_freqs: true class_weighting: [1, 2] }"
SHAPES_3D = "kernel_shape { dim: [2, 3, 2] }"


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
    want = np.zeros((2, 3, 7 * 9))
    for index in np.ndindex(values.shape):
        want[(*index[:2], int(net.blobs["mask"].data[index]))] = values[index]
    assert_close(y, want.reshape(y.shape))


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
        (ROI_POOLING, [IMAGE, (3, 4)], "five numbers"),
        (ROI_POOLING, [(1, 8, 5, 6), REGIONS], "1 is out of range"),
        (PSROI_POOLING, [(2, 9, 5, 6), REGIONS], "group_size x group_size channels"),
        (BOX_ANNOTATOR, [REGIONS, (5,), (2,), (2, 4)], "for each region"),
        ("SmoothL1Loss", [IMAGE, IMAGE, (2, 8)], 'bottom "x2" is 2x8'),
        ("SmoothL1Loss smooth_l1_loss_param { sigma: 0 }", [IMAGE, IMAGE], "sigma is 0"),
        (CENTER_LOSS, [(2, 3), (3,)], "must be 2 labels"),
        (CENTER_LOSS, [(1, 3), np.array([4])], "4 is out of range"),
        (WEIGHTED, [(2, 3), (2,)], "2 times for 3 classes"),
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
