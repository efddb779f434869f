import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe import layers as L
from support import MLP, ONE_WEIGHT, assert_close, mlp, mlp_by_numpy, random


def test_structure():
    net = mlp()
    assert list(net.blobs) == ["x", "hidden", "active", "y"] == list(net._blob_names)
    assert list(net.layer_dict) == ["x", "fc1", "relu", "fc2"] == list(net._layer_names)
    assert [layer.type for layer in net.layers][1:3] == ["InnerProduct", "ReLU"]
    assert {name: [b.shape for b in blobs] for name, blobs in net.params.items()} == {
        "fc1": [(4, 3), (4,)],
        "fc2": [(2, 4), (2,)],
    }
    assert (net.inputs, net.outputs, net._inputs, net._outputs) == (["x"], ["y"], [0], [3])
    assert (net.bottom_names["relu"], net.top_names["relu"]) == (["hidden"], ["active"])
    assert (net._bottom_ids(2), net._top_ids(2)) == ([1], [2])
    assert np.shares_memory(net.layers[1].blobs[0].data, net.params["fc1"][0].data)


@pytest.mark.parametrize(
    "source", [str, Path, os.fsencode, lambda path: Path(path).read_text(), caffe.read_net]
)
def test_every_kind_of_source(source):
    Path("a {b}: c.prototxt").write_text(MLP)
    assert caffe.Net(source("a {b}: c.prototxt"), np.int64(caffe.TEST)).outputs == ["y"]


def test_old_formats_are_upgraded_in_text_and_in_messages():
    text = 'input: "x" input_shape { dim: 2 } layers { type: RELU bottom: "x" top: "y" }'
    message = caffe.proto.caffe_pb2.NetParameter(input=["x"], input_dim=[1, 1, 1, 2])
    assert caffe.Net(text, caffe.TEST).forward(x=[-1, 1])["y"].tolist() == [0, 1]
    assert caffe.Net(message, caffe.TEST).blobs["x"].shape == (1, 1, 1, 2)


def test_phase_level_and_stages_choose_layers():
    n = caffe.NetSpec()
    n.always = L.Input(shape={"dim": [1]})
    n.test = L.Input(shape={"dim": [1]}, include={"phase": caffe.TEST})
    n.high = L.Input(shape={"dim": [1]}, include={"min_level": 2})
    n.staged = L.Input(shape={"dim": [1]}, include={"stage": "extra"})
    assert caffe.Net(n, caffe.TRAIN).inputs == ["always"]
    assert caffe.Net(n, caffe.TEST, level=2).inputs == ["always", "test", "high"]
    assert caffe.Net(n, caffe.TRAIN, 0, ["extra"]).inputs == ["always", "staged"]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (("absent.prototxt", caffe.TEST), caffe.FileError, "absent.prototxt"),
        ((MLP, "absent.caffemodel", caffe.TEST), RuntimeError, "absent.caffemodel"),
        ((MLP.replace("ReLU", "RelLU"), caffe.TEST), caffe.NetError, "<string>:7.*RelLU"),
        (("layer { nmae: 1 }", caffe.TEST), caffe.FileError, "nmae"),
        ((MLP, 5), ValueError, "phase"),
        ((MLP,), TypeError, "phase"),
        ((caffe.proto.caffe_pb2.Datum(), caffe.TEST), TypeError, "Datum"),
    ],
)
def test_mistakes_raise(arguments, error, words):
    with pytest.raises(error, match=words):
        caffe.Net(*arguments)


def test_forward_and_backward(device):
    net, x = mlp(), random(2, 3)
    y, dx = mlp_by_numpy(net, x)
    results = net.forward(blobs=["hidden"], x=x)
    assert set(results) == {"y", "hidden"}
    assert_close(results["y"], y)
    assert_close(net.backward(y=np.ones((2, 2)))["x"], dx)


def test_parameter_gradients_add_up_until_cleared(device):
    net = mlp()
    net.forward(x=random(2, 3))
    for passes in (1, 2):
        net.backward(y=np.ones((2, 2)))
        assert net.params["fc2"][1].diff.tolist() == [2 * passes] * 2
    net.clear_param_diffs()
    assert not net.params["fc2"][1].diff.any()


def test_partial_passes(device):
    net = mlp()
    net.blobs["hidden"].data[...] = hidden = random(2, 4)
    assert_close(net.forward(start="relu", end="relu")["active"], np.maximum(hidden, 0))
    assert not net.blobs["y"].data.any()
    net.blobs["active"].diff[...] = 2
    assert_close(net.backward(start="relu", end="relu")["hidden"], 2 * (hidden > 0))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"z": random(2, 3)}, "inputs are"),
        ({"x": random(5, 3)}, "reshape"),
        ({"x": random(2, 4)}, "reshape"),
        ({"start": "nothing"}, "nothing"),
        ({"blobs": ["nothing"]}, "nothing"),
    ],
)
def test_bad_forward_arguments(arguments, words):
    with pytest.raises((ValueError, KeyError), match=words):
        mlp().forward(**arguments)


def test_reshaping_the_input(device):
    net, x = mlp(), random(7, 3)
    net.blobs["x"].reshape(x.shape)
    net.reshape()
    assert net.blobs["y"].shape == (7, 2)
    assert_close(net.forward(x=x)["y"], mlp_by_numpy(net, x)[0])


@pytest.mark.parametrize("samples", [1, 4, 5])
def test_any_number_of_samples(device, samples):
    net, x = mlp(), random(samples, 3)
    y, dx = mlp_by_numpy(net, x)
    assert_close(net.forward_all(x=x)["y"], y)
    data, gradients = net.forward_backward_all(diffs=["hidden"], x=x, y=np.ones((samples, 2)))
    assert_close(data["y"], y)
    assert_close(gradients["x"], dx)
    assert gradients["hidden"].shape == (samples, 4)


def test_loss_has_no_axes():
    net = caffe.Net(ONE_WEIGHT, caffe.TRAIN)
    loss = net.forward()["loss"]
    assert (loss.shape, loss, net._forward(0, 2), net.blob_loss_weights["loss"]) == (
        (),
        4.5,
        4.5,
        1,
    )


def test_memory_data_keeps_its_arrays():
    tops = L.MemoryData(batch_size=2, channels=1, height=1, width=3, ntop=2)
    net = caffe.Net(caffe.to_proto(*tops), caffe.TEST)
    net.set_input_arrays(random(4, 1, 1, 3), np.arange(4, dtype=np.float32))
    for bad in (random(4, 1, 3, 1), random(4, 1, 1, 3).astype(float), random(4, 1, 1, 6)[..., ::2]):
        with pytest.raises(RuntimeError):
            net.set_input_arrays(bad, random(4))
    with pytest.raises(RuntimeError, match="3"):
        net.set_input_arrays(random(3, 1, 1, 3), random(3))
    gc.collect()
    net.forward()
    second = net.forward()
    assert_close(second["MemoryData1"], random(4, 1, 1, 3)[2:])
    assert second["MemoryData2"].ravel().tolist() == [2, 3]


@pytest.mark.parametrize(
    ("save", "load"),
    [
        ("save", lambda path: caffe.Net(MLP, path, caffe.TEST)),
        ("save", lambda path: caffe.Net(MLP, str(path), caffe.TEST)),
        ("save", lambda path: caffe.Net(MLP, caffe.TEST, weights=path)),
        ("save_hdf5", lambda path: caffe.Net(MLP, caffe.TEST, weights=path)),
    ],
)
def test_weights_round_trip(save, load):
    net, x = mlp(), random(2, 3)
    getattr(net, save)(Path("weights"))
    assert_close(load(Path("weights")).forward(x=x)["y"], net.forward(x=x)["y"])


def test_weights_from_a_message_and_from_hdf5():
    net, first, second = mlp(), mlp(), mlp()
    net.save("w")
    net.save_hdf5("w.h5")
    first.copy_from(caffe.proto.caffe_pb2.NetParameter.FromString(Path("w").read_bytes()))
    second.load_hdf5("w.h5")
    for copy in (first, second):
        assert (copy.params["fc2"][0].data == net.params["fc2"][0].data).all()


def test_shared_weights_follow_their_owner(device):
    owner, net, x = mlp(), mlp(), random(2, 3)
    net.share_with(owner)
    net.forward(x=x)
    owner.params["fc1"][0].data[...] *= 2
    assert_close(net.forward(x=x)["y"], mlp_by_numpy(owner, x)[0])


def test_hooks_run_in_order_and_may_raise():
    net, calls = mlp(), []
    for moment in ("before_forward", "after_forward", "before_backward", "after_backward"):
        getattr(net, moment)(lambda index, moment=moment: calls.append((moment, index)))
    net.forward(start="relu", end="relu")
    net.backward(start="fc1", end="fc1")
    assert calls == [
        ("before_forward", 2),
        ("after_forward", 2),
        ("before_backward", 1),
        ("after_backward", 1),
    ]
    net.before_forward(lambda index: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        net.forward()


def test_hook_that_refers_to_its_net_does_not_keep_it():
    net = mlp()
    net.after_forward(lambda index, net=net: net.blobs)
    watcher = weakref.ref(net)
    del net
    gc.collect()
    assert watcher() is None


def test_lean_pass_keeps_outputs_and_pinned_blobs(device):
    net, x = mlp(), random(2, 3)
    net.set_lean()
    net.pin("active")
    assert_close(net.forward(x=x)["y"], mlp_by_numpy(net, x)[0])
    assert net.blobs["active"].data.min() >= 0
    with pytest.raises(caffe.Error, match="hidden"):
        net.blobs["hidden"].data.sum()


def test_reference_kernels_agree(device):
    net, x = mlp(), random(2, 3)
    net.set_reference()
    assert_close(net.forward(x=x)["y"], mlp_by_numpy(net, x)[0])


@pytest.mark.parametrize("precision", ["tf32", "bf16", "fp16"])
def test_gpu_precisions_are_near_fp32(gpu, precision):
    net, x = mlp(), random(2, 3)
    net.set_precision(precision)
    assert_close(net.forward(x=x)["y"], mlp_by_numpy(net, x)[0], 0.1)


def test_subclass_with_attributes_of_its_own():
    class Named(caffe.Net):
        def __init__(self):
            caffe.Net.__init__(self, MLP, caffe.TEST)
            self.name = "mine"

    assert (Named().name, Named().outputs) == ("mine", ["y"])


def test_threads_may_share_a_net():
    net = mlp()
    inputs = [random(6, 3, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: net.forward_all(x=x)["y"], inputs))
    for x, y in zip(inputs, results, strict=True):
        assert_close(y, mlp_by_numpy(net, x)[0])


def test_other_threads_run_while_the_library_waits():
    """Reading from a pipe ends only if the thread that writes to it gets the GIL."""
    os.mkfifo("pipe")
    writer = threading.Timer(0.05, Path("pipe").write_text, [MLP])
    writer.start()
    assert caffe.Net("pipe", caffe.TEST).outputs == ["y"]
    writer.join()
