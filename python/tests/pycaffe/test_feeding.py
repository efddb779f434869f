"""`net(x)`, `solver.step(data=x)` and `solver.fit`."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import caffe
from support import MLP, ONE_WEIGHT, assert_close, mlp, mlp_by_numpy, random

CLASSIFIER = """
layer { name: "in" type: "Input" top: "data" top: "label"
        input_param { shape { dim: 4 dim: 3 } shape { dim: 4 dim: 1 dim: 1 dim: 1 } } }
layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 2 weight_filler { type: "gaussian" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""


class Tensor:
    """Offers its values through DLPack alone."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def new_solver(**settings):
    base = {"base_lr": 0.1, "momentum": 0.9, "lr_policy": "fixed", "random_seed": 1}
    return caffe.get_solver(base | settings, CLASSIFIER)


def batches(sizes):
    for seed, size in enumerate(sizes):
        x = random(size, 3, seed=seed)
        yield x, (x[:, 0] > 0).astype(np.int64)


def trained_by_hand(pairs):
    solver = new_solver()
    for x, y in pairs:
        solver.net.blobs["data"].reshape(x.shape)
        solver.net.blobs["label"].reshape(y.shape)
        solver.net.blobs["data"].data[...], solver.net.blobs["label"].data[...] = x, y
        solver.step(1)
    return solver


def assert_same_weights(solver, other):
    assert_close(solver.net.params["fc"][0].data, other.net.params["fc"][0].data)


def test_a_call_reshapes_and_returns_an_array_of_its_own(device):
    net = mlp()
    x = random(5, 3)
    y = net(x)
    assert net(x=Tensor(random(1, 3, seed=1))).shape == (1, 2)
    assert_close(y, mlp_by_numpy(net, x)[0])


def test_a_call_gives_several_outputs_by_name():
    net = caffe.Net(MLP + 'layer { name: "a" type: "AbsVal" bottom: "x" top: "a" }', caffe.TEST)
    outputs = net([[1, -2, 3]])
    assert sorted(outputs) == ["a", "y"]
    assert outputs["a"].tolist() == [[1, 2, 3]]


def test_threads_can_call_one_net():
    net = mlp()
    inputs = [random(1 + seed % 5, 3, seed=seed) for seed in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(net, inputs), strict=True):
            assert_close(y, mlp_by_numpy(net, x)[0])


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        ({"data": random(2, 3)}, ValueError, r"the inputs are \['data', 'label'\]"),
        ({"data": random(2, 3), "label": random(2, 2)}, ValueError, r"'label' has the shape"),
        ({"data": random(2, 3), "label": ["a", "b"]}, TypeError, "'label' holds <U1"),
    ],
)
def test_a_wrong_batch_changes_nothing(arrays, error, message):
    solver = new_solver()
    for call in (solver.step, solver.net, lambda **batch: solver.fit([batch])):
        with pytest.raises(error, match=message):
            call(**arrays)
    assert (solver.iter, tuple(solver.net.blobs["data"].shape)) == (0, (4, 3))


def test_a_net_without_inputs_says_so():
    solver = caffe.get_solver({"base_lr": 0.1, "lr_policy": "fixed"}, ONE_WEIGHT)
    with pytest.raises(ValueError, match="no Input layer"):
        solver.fit([random(1, 1)])


def test_step_takes_a_batch_of_any_size(device):
    solver = new_solver()
    for x, y in batches([4, 7, 2]):
        solver.step(data=x.astype(np.float64), label=Tensor(y))
    assert_same_weights(solver, trained_by_hand(batches([4, 7, 2])))


@pytest.mark.parametrize("form", [tuple, lambda pair: {"label": pair[1], "data": Tensor(pair[0])}])
def test_fit_trains_on_each_batch(device, form):
    solver, expected = new_solver(), trained_by_hand(batches([4, 4, 3]))
    solver.fit(map(form, batches([4, 4, 3])))
    assert (solver.iter, solver.loss) == (3, pytest.approx(expected.loss))
    assert_same_weights(solver, expected)
    assert_close(solver.net.blobs["fc"].diff, expected.net.blobs["fc"].diff)


def test_fit_ends_at_max_iter_and_takes_no_further_batch():
    solver, source = new_solver(max_iter=5), batches(itertools.count(1))
    solver.fit(source)
    assert (solver.iter, len(next(source)[0])) == (5, 6)


def test_fit_gives_each_pass_its_own_batch_even_from_one_array():
    def halves():
        x, y = np.empty((2, 3)), np.empty(2)
        for whole in batches([4, 4, 2]):
            for start in range(0, len(whole[0]), 2):
                x[...], y[...] = (part[start : start + 2] for part in whole)
                yield x, y

    solver = new_solver(iter_size=2)
    solver.fit(halves())
    assert solver.iter == 2
    assert_same_weights(solver, trained_by_hand(batches([4, 4])))


def test_training_goes_on_after_the_source_has_failed():
    def failing():
        yield from batches([4, 4])
        raise OSError("gone")

    solver = new_solver()
    with pytest.raises(OSError, match="gone"):
        solver.fit(failing())
    solver.fit(list(batches([4, 4, 4]))[2:])
    assert_same_weights(solver, trained_by_hand(batches([4, 4, 4])))


def test_fit_takes_a_data_loader(device):
    torch = pytest.importorskip("torch")
    x, y = next(batches([10]))
    dataset = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    solver = new_solver()
    solver.fit(torch.utils.data.DataLoader(dataset, batch_size=4))
    assert_same_weights(solver, trained_by_hand((x[i : i + 4], y[i : i + 4]) for i in (0, 4, 8)))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.float16, np.float64])
def test_large_arrays_are_read_before_a_call_returns(device, dtype):
    text = (
        'input: "x" input_shape { dim: 3 dim: 1000003 } layer { type: "ReLU" bottom: "x" top: "y" }'
    )
    net = caffe.Net(text, caffe.TEST)
    for seed in range(4):
        values = (np.abs(random(3, 1000003, seed=seed)) * 30).astype(dtype)
        given = values.copy()
        result = net.forward(x=given)["y"]
        given[...] = 0
        np.testing.assert_array_equal(result, values)
        np.testing.assert_array_equal(net.blobs["x"].data, values)
        net.blobs["x"].data[...] = seed
        assert (net.forward()["y"] == seed).all()


def test_fit_keeps_large_batches_apart(device):
    def reused_array():
        x = np.empty((1 << 17, 3), np.float32)
        for values, y in batches([1 << 17] * 6):
            x[...] = values
            yield x, y

    solver = new_solver()
    solver.fit(reused_array())
    assert_same_weights(solver, trained_by_hand(batches([1 << 17] * 6)))
