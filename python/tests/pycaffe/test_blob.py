import gc

import numpy as np
import pytest

import caffe
from support import assert_close, mlp, mlp_by_numpy, random


@pytest.mark.parametrize(
    "dims", [(5, 3), ((5, 3),), ([5, 3],), (np.int64(5), np.uint8(3)), (np.array([5, 3]),)]
)
def test_reshape_takes_any_spelling_of_a_shape(dims):
    blob = mlp().blobs["x"]
    blob.reshape(*dims)
    assert blob.data.shape == blob.diff.shape == blob.shape == (5, 3)
    assert (blob.num, blob.channels, blob.height, blob.width, blob.count) == (5, 3, 1, 1, 15)


@pytest.mark.parametrize(
    ("dims", "error"),
    [
        ((2.5, 3), TypeError),
        ((-1, 3), caffe.Error),
        ((2**40,), ValueError),
        ((2**20, 2**20), caffe.Error),
    ],
)
def test_bad_shape_leaves_the_blob_alone(dims, error):
    blob = mlp().blobs["x"]
    with pytest.raises(error, match="shape"):
        blob.reshape(*dims)
    assert blob.shape == (2, 3)


def test_shape_serves_as_a_tuple_and_as_a_list():
    blob = mlp().blobs["x"]
    shape = blob.shape
    assert str(shape) == "(2, 3)" and shape == [2, 3] and shape[1:] == (3,) and shape != (3, 2)
    assert (1,) + shape + (4,) == (1, 2, 3, 4)  # noqa: RUF005
    assert {(2, 3): "found"}[shape] == "found"
    shape[0] = 9
    assert np.zeros(shape).shape == (9, 3) and blob.shape == (2, 3)


def test_kept_views_stay_live_on_the_cpu():
    net = mlp()
    x, y, weights = net.blobs["x"].data, net.blobs["y"].data, net.params["fc1"][0].data
    for seed in range(3):
        x[...], weights[...] = random(2, 3, seed=seed), random(4, 3, seed=seed + 5)
        net._forward(0, 3)
        assert_close(y, mlp_by_numpy(net, x)[0])


def test_view_outlives_its_net_and_its_blob_growing():
    net = mlp()
    view = net.blobs["x"].data
    view[...] = 5
    net.blobs["x"].reshape(1000, 3)
    assert not net.blobs["x"].data.any()
    del net
    gc.collect()
    mlp().forward(x=random(2, 3))
    assert (view == 5).all()


def test_gpu_pointers_are_stable_and_distinct(gpu):
    blob = mlp().blobs["x"]
    assert 0 != blob._gpu_data_ptr == blob._gpu_data_ptr != blob._gpu_diff_ptr
