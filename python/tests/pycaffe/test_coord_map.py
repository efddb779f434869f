import numpy as np
import pytest

import caffe
from caffe import coord_map
from caffe import layers as L


def down_and_up(pad, /, **up):
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 1, 16, 16]})
    ones = {"num_output": 1, "weight_filler": {"value": 1}}
    n.conv = L.Convolution(n.data, kernel_size=3, pad=pad, **ones)
    n.pool = L.Pooling(L.ReLU(n.conv), pool=caffe.params.Pooling.AVE, kernel_size=2, stride=2)
    n.up = L.Deconvolution(n.pool, convolution_param={"kernel_size": 4, "stride": 2} | ones | up)
    return n


def test_crop_puts_a_response_over_its_cause():
    n = down_and_up(5)
    n.aligned = coord_map.crop(n.up, n.data)
    image = np.zeros((1, 1, 16, 16))
    image[0, 0, 6:8, 8:10] = 1
    response = caffe.Net(n, caffe.TEST).forward(data=image)["aligned"][0, 0]
    centre = [(response * axis).sum() / response.sum() for axis in np.mgrid[:16, :16]]
    assert centre == pytest.approx([6.5, 8.5])
    assert np.all(coord_map.coord_map_from_to(n.aligned, n.data)[2] == 0)


def test_maps_in_both_directions_and_by_axis():
    n = down_and_up([1, 3])
    axis, scale, shift = coord_map.coord_map_from_to(n.pool, n.data)
    assert (axis, scale.tolist(), shift.tolist()) == (1, [2], [0.5, -1.5])
    _, scale, shift = coord_map.coord_map_from_to(n.data, n.pool)
    assert (scale.tolist(), shift.tolist()) == ([0.5], [-0.25, 0.75])


@pytest.mark.parametrize(
    ("up", "words"),
    [({"stride": 3}, "scale"), ({"kernel_size": 3}, "whole"), ({"pad": 3}, "negative")],
)
def test_impossible_crops(up, words):
    n = down_and_up(1, **up)
    with pytest.raises(ValueError, match=words):
        coord_map.crop(n.up, n.data)


def test_unrelated_tops():
    n = down_and_up(1)
    with pytest.raises(RuntimeError, match="ancestor"):
        coord_map.coord_map_from_to(L.InnerProduct(n.conv), n.data)
    with pytest.raises(coord_map.AxisMismatchException):
        coord_map.compose((1, 1, 0), (2, 1, 0))
