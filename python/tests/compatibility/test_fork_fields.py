"""The forks' fields of nets, solvers and data layers, and their stored weights."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from caffe.proto import caffe_pb2
from fork_support import input_layer, layer_text, net_of, net_text
from support import BUILD, MLP, ONE_WEIGHT, assert_close, random, run

FP16 = "default_forward_type: FLOAT16 default_backward_type: FLOAT16"


def log_of(net, *flags):
    Path("net.prototxt").write_text(net)
    return run(
        BUILD / "tools/caffe", "time", "--model=net.prototxt", "--iterations=1", *flags
    ).stderr


def test_fields_that_only_tune_are_ignored_with_one_warning_each():
    log = log_of(
        f"""name: "debug: true" eltwise_mem_sharing: true, global_grad_scale: 1000.
        multinode {{ model_parallel {{ layer_from: "}}" }} }} {input_layer("x", (1, 1, 2, 2))}
        layer {{ type: "ReLU" bottom: "x" top: "a" engine: "MKLDNN" forward_type: FLOAT }}
        layer < type: "ReLU" bottom: "a" top: "b" relu_param: {{ engine: MKL2017 }} >
        layer {{ type: "ReLU" bottom: "b" top: "c" relu_param {{ engine: CAFFE }} }}
        {FP16}"""
    )
    assert re.findall(r"(?m)^W.*?\] (.*) is ignored", log) == [
        "net.prototxt:1: eltwise_mem_sharing",
        "net.prototxt:1: global_grad_scale",
        "net.prototxt:2: multinode",
        "net.prototxt:4: engine",
        "net.prototxt:4: forward_type",
        "default_forward_type: FLOAT16",
    ]
    assert 'name: "debug: true"' in log
    assert "engine: CAFFE" in log


@pytest.mark.parametrize(
    ("net", "message"),
    [
        ('layer { type: "MatWrite" }', "from hszhao/PSPNet .* use HDF5Output"),
        ("layer { yolo_seg_param { } }", ":1:9: .*from eric612/MobileNet-YOLO .* Python layer"),
        ("layers { type: MAT_READ }", "DeepLab .* use HDF5Output"),
        ("layer { transform_param { multi_scale: true } }", "yjxiong.* random_resized_crop"),
        ("layer { batch_norm_param { filler { } } }", "intel/caffe, where it changes results"),
        ("layer { forward_type: DOUBLE }", "cannot have its own DOUBLE"),
        ("default_forward_type: DOUBLE", "use Net<double>"),
        ("layer { scale_param { debug: true } }", 'has no field "debug"'),
        ('layer { debug: name: "a" }', 'has no field "debug"'),
        ("layer { debug: }", 'has no field "debug"'),
        ("multinode { a { }", "multinode"),
    ],
)
def test_what_changes_results_is_refused_with_advice(net, message):
    Path("net.prototxt").write_text(net)
    with pytest.raises(caffe.Error, match=message):
        caffe.Net("net.prototxt", caffe.TEST)


def test_layers_that_equal_caffes_are_fused_alike():
    def steps(convolution, *norms):
        convolution += " convolution_param { num_output: 8 group: 8 kernel_size: 3 }"
        net = input_layer("x0", (1, 8, 5, 5)) + layer_text(convolution, 1)
        for norm in (*norms, "ReLU"):
            net += layer_text(norm, 1).replace("x0", "y0")
        names = re.findall(r"\] fwd +\S+ +(\w+)", log_of(net, "--inference"))
        return [name for name in names if name != "Convert"]

    assert steps("Convolution", "BatchNorm", "Scale") == ["Convolution"]
    assert steps("ConvolutionDepthwise", "BN bn_param { frozen: true }") == ["Convolution"]
    scale_bias = "BatchNorm batch_norm_param { scale_bias: true }"
    assert steps("DepthwiseConvolution", scale_bias) == ["Convolution"]


def test_deeplabs_old_layers_are_upgraded():
    net = caffe.Net(
        """input: "x" input_shape { dim: [1, 1, 9, 9] }
        layers { name: "c" type: CONVOLUTION bottom: "x" top: "c" strict_dim: false
                 convolution_param { num_output: 2 kernel_size: 3 hole: 3 } }
        layers { type: INTERP bottom: "c" top: "y" interp_param { zoom_factor: 8 } }""",
        caffe.TEST,
    )
    assert net.forward()["y"].shape == (1, 2, 17, 17)


def test_a_net_of_float16_runs_so_unless_a_precision_is_chosen(gpu):
    Path("net.prototxt").write_text(FP16 + MLP)
    script = """import caffe
caffe.set_mode_gpu()
net = caffe.Net("net.prototxt", caffe.TRAIN)
net.blobs["x"].data[...] = 0.1
for _ in range(2):
    hidden = net.forward(blobs=["hidden"])["hidden"]
    print((hidden == hidden.astype("f2")).all())
    caffe.set_precision("fp32")"""
    assert run("-c", script).stdout.split() == ["True", "False"]


def write_weights(blobs, foreign=b""):
    """A .caffemodel for the layer "it". `foreign` is the bytes of further fields of that layer."""
    layer = caffe_pb2.LayerParameter(name="it", blobs=blobs).SerializeToString() + foreign
    wrapper = caffe_pb2.BlobProto(raw_data=layer).SerializeToString()
    Path("w.caffemodel").write_bytes(b"\xa2\x06" + wrapper[1:])  # The tag of `layer`, field 100.
    return "w.caffemodel"


def raw_blob(values, kind):
    return caffe_pb2.BlobProto(
        shape={"dim": values.shape}, raw_data_type=kind, raw_data=values.tobytes()
    )


@pytest.mark.parametrize(("kind", "dtype"), [("FLOAT16", "f2"), ("FLOAT", "f4"), ("DOUBLE", "f8")])
def test_raw_weights_load_for_every_half(kind, dtype):
    values = np.arange(1 << 16, dtype=np.uint16).view("f2").astype(dtype)
    net = net_of("Bias", np.zeros((1, values.size)))
    net.copy_from(write_weights([raw_blob(values, kind)]))
    np.testing.assert_array_equal(net.params["it"][0].data, values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"raw_data_type": "FLOAT16", "raw_data": b"123"}, "raw_data has 3 bytes"),
        ({"raw_data_type": "FLOAT16", "raw_data": b"12"}, "needs 2 values, but it holds 1"),
        ({"raw_data": b"1234"}, "raw_data_type is not"),
    ],
)
def test_damaged_raw_weights_are_refused(change, message):
    blob = caffe_pb2.BlobProto(shape={"dim": [2]}, **change)
    with pytest.raises(caffe.Error, match=f'w.caffemodel: layer "it": .*{message}'):
        net_of("Bias", np.zeros((1, 2))).copy_from(write_weights([blob]))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ([[1, 2], [4, 9], [0]], [[1, 2]]),  # NVCaffe 0.16: plain statistics.
        ([[2, 4], [8, 18], [2]], [[1, 2]]),  # BVLC Caffe: sums.
    ],
)
def test_batch_norm_statistics_with_and_without_a_count(stored, expected):
    net = net_of("BatchNorm batch_norm_param { use_global_stats: true }", np.array([[3.0, 8.0]]))
    net.copy_from(write_weights([caffe.io.array_to_blobproto(np.array(v, "f")) for v in stored]))
    [result] = net.forward().values()
    assert_close(result, expected, 1e-4)


def test_an_untrained_batch_norm_keeps_its_count_of_zero():
    net = net_of("BatchNorm", np.zeros((1, 2)))
    net.save("w.caffemodel")
    net.copy_from("w.caffemodel")
    assert net.params["it"][2].data[0] == 0


def test_bn_loads_from_a_file_whose_field_numbers_clash():
    values = random(4, 3)
    # Field 143, input_param here, with bytes that are no InputParameter.
    clash = b"\xfa\x08\x02\x0a\x7f"
    net = net_of("BN bn_param { frozen: true }", np.zeros((1, 3, 2, 2)))
    net.copy_from(write_weights([caffe.io.array_to_blobproto(row) for row in values], clash))
    assert_close([blob.data for blob in net.params["it"]], values.reshape(4, 1, 3, 1, 1))


@pytest.mark.parametrize("old", [False, True])
def test_nvcaffes_batch_norm_loads_in_either_order(old):
    mean, variance, scale, bias = np.abs(random(4, 3))
    stored = [scale, bias, mean, variance, [7]] if old else [mean, variance, [0], scale, bias]
    shape = (1, -1, 1, 1) if old else -1
    x = random(2, 3, seed=1)
    net = net_of("BatchNorm batch_norm_param { scale_bias: true }", x)
    net.copy_from(write_weights([raw_blob(np.float32(v).reshape(shape), "FLOAT") for v in stored]))
    assert_close(net.forward()["y0"], scale * (x - mean) / np.sqrt(variance + 1e-5) + bias)


@pytest.mark.parametrize(
    ("layer", "moved"),
    [
        ("BN bn_param { momentum: 1 }", [1, 1, 0, 0]),
        ("BN bn_param { frozen: true }", [0, 0, 0, 0]),
        ("BN bn_param { bn_mode: LEARN }", [1, 1]),
        (
            "BatchNorm batch_norm_param { scale_bias: true moving_average_fraction: 1 }",
            [0, 0, 0, 1, 1],
        ),
        (
            "BatchNorm batch_norm_param { scale_bias: true moving_average_fraction: 1 } "
            + "param { lr_mult: 1 } " * 2
            + "param { lr_mult: 0 } " * 3,
            [0, 0, 0, 1, 1],
        ),
    ],
)
def test_solvers_move_only_scales_and_shifts(device, layer, moved):
    net = net_text(layer, (4, 8, 3, 3)) + input_layer("target", (4, 8, 3, 3))
    net += 'layer { type: "EuclideanLoss" bottom: "y0" bottom: "target" top: "loss" }'
    solver = caffe.get_solver('base_lr: 0.01 lr_policy: "fixed" weight_decay: 0.1', net=net)
    solver.net.blobs["x0"].data[...] = random(4, 8, 3, 3)
    for blob in solver.net.params["it"]:
        blob.data[...] = 1
    solver.step(3)
    assert [(blob.data != 1).any() for blob in solver.net.params["it"]] == moved


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ('lr_policy: "exp" warmup_iter: 2 warmup_start_lr: 0.2', [0.2, 0.3, 0.1, 0.05]),
        ('lr_policy: "fixed" rampup_interval: 2 rampup_lr: 0.2', [0.2, 0.25, 0.4, 0.4]),
        ('lr_policy: "exp" min_lr: 0.15', [0.4, 0.2, 0.15, 0.15]),
        ('lr_policy: "poly" power: 2 max_iter: 2 min_lr: 0.2', [0.4, 0.25, 0.2, 0.2]),
        ('lr_policy: "multifixed" stagelr: [0.1, 0.3] stageiter: [1, 2]', [0.1, 0.1, 0.3, 0.3]),
    ],
)
def test_schedules(settings, rates):
    solver = caffe.get_solver(f"base_lr: 0.4 gamma: 0.5 {settings}", net=ONE_WEIGHT)
    weight = 0
    for rate in rates:
        solver.step(1)
        weight += rate * (3 - weight)
        assert_close(solver.net.params["fc"][0].data, [[weight]])


def larc(w, g):
    return 0.5 * 0.8 * np.linalg.norm(w) / np.linalg.norm(g)


@pytest.mark.parametrize(
    ("settings", "rate", "momentum"),
    [
        ("larc: true larc_eta: 0.8", lambda w, g, m: 0.05 * larc(w, g), [0.5] * 3),
        (
            'larc: true larc_eta: 0.8 larc_policy: "clip"',
            lambda w, g, m: min(0.05, larc(w, g)),
            [0.5] * 3,
        ),
        (
            "local_lr_auto: true local_gw_ratio: 0.3",
            lambda w, g, m: 0.05 * 0.3 / (np.linalg.norm(g) / np.linalg.norm(w) + 0.1),
            [0.5] * 3,
        ),
        (
            'momentum_policy: "poly" max_momentum: 0.9 momentum_power: 2 max_iter: 2',
            lambda w, g, m: 0.05 * m,
            [0.5, 0.6, 0.9],
        ),
    ],
)
def test_update_rules(device, settings, rate, momentum):
    layer = "InnerProduct inner_product_param { num_output: 2 } param { } param { lr_mult: 2 }"
    net = net_text(layer, (1, 3)) + input_layer("target", (1, 2))
    net += 'layer { type: "EuclideanLoss" bottom: "y0" bottom: "target" top: "loss" }'
    solver = caffe.get_solver(
        f'base_lr: 0.05 lr_policy: "fixed" momentum: 0.5 weight_decay: 0.1 {settings}', net=net
    )
    x, weights, history = random(3), [random(2, 3, seed=1), np.float32([0.01, 0.02])], [0, 0]
    solver.net.blobs["x0"].data[...] = x
    for blob, values in zip(solver.net.params["it"], weights, strict=True):
        blob.data[...] = values
    for keep in momentum:
        solver.step(1)
        y = weights[0] @ x + weights[1]
        for i, gradient in enumerate([np.outer(y, x), y]):
            step = rate(weights[i], gradient, i + 1) * (gradient + 0.1 * weights[i])
            history[i] = keep * history[i] + step
            weights[i] = weights[i] - history[i]
            assert_close(solver.net.params["it"][i].data, weights[i])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('larc: true type: "Adam"', 'larc needs type "SGD"'),
        ('larc_policy: "auto"', 'use "scale" or "clip"'),
        ('momentum_policy: "opt"', 'use "fixed" or "poly"'),
        ("rampup_interval: 1 warmup_iter: 1", "two kinds of warm-up"),
        ('lr_policy: "multifixed" stagelr: 1', "stagelr is given 1 times and stageiter 0"),
        ("plateau_winsize: 10", "use plateau_patience"),
    ],
)
def test_wrong_solver_fields_are_named(settings, message):
    with pytest.raises(caffe.Error, match=message):
        caffe.get_solver(f"base_lr: 1 {settings}", net=ONE_WEIGHT)


def ramps(transform, crop=16):
    """300 crops of an image, 100 high and 200 wide, whose channels 0 and 1 are row and column."""
    rows, columns = np.mgrid[:100, :200].astype(np.uint8)
    Image.fromarray(np.dstack([0 * rows, columns, rows])).save("ramp.png")
    Path("list.txt").write_text("ramp.png 0\n")
    layer = f"""layer {{ type: "ImageData" top: "data"
                         image_data_param {{ source: "list.txt" batch_size: 300 }}
                         transform_param {{ crop_size: {crop} {transform} }} }}"""
    return caffe.Net(layer, caffe.TRAIN).forward()["data"]


def uniform(name, lower, upper):
    return f"{name}_lower: {lower} {name}_upper: {upper} "


@pytest.mark.parametrize(
    ("transform", "heights", "widths"),
    [
        (uniform("img_rand_resize", 30, 60), (30, 60), (60, 120)),
        (uniform("img_rand_resize", 80, 150), (80, 100), (160, 200)),
        (uniform("img_rand_resize", 80, 150) + "allow_upscale: true", (80, 150), (160, 300)),
        (uniform("rand_resize_ratio", 1, 1.5), (100, 100), (100, 150)),
        (uniform("vertical_stretch", 0.05, 0.5), (16, 50), (200, 200)),
        (
            uniform("img_rand_resize", 50, 50) + uniform("horizontal_stretch", 0.7, 1.3),
            (50, 50),
            (70, 130),
        ),
    ],
)
def test_random_sizes_fill_their_ranges(device, transform, heights, widths):
    crops = ramps(transform)
    found_heights = 100 * 9 / (crops[:, 0, 12, 8] - crops[:, 0, 3, 8])
    found_widths = 200 * 9 / (crops[:, 1, 8, 12] - crops[:, 1, 8, 3])
    np.testing.assert_allclose([found_heights.min(), found_heights.max()], heights, rtol=0.04)
    np.testing.assert_allclose([found_widths.min(), found_widths.max()], widths, rtol=0.04)


def test_random_sizes_take_the_middle_of_a_raw_mean_file(device):
    mean = random(1, 3, 20, 24).astype("f2")
    Path("mean").write_bytes(raw_blob(mean, "FLOAT16").SerializeToString())
    crops = ramps(uniform("img_rand_resize", 30, 60) + 'mean_file: "mean"')
    assert_close(crops[:, 2], np.broadcast_to(-mean[0, 2, 2:18, 4:20], (300, 16, 16)))


@pytest.mark.parametrize(
    ("transform", "crop", "message"),
    [
        ("img_rand_resize_lower: 30", 16, "img_rand_resize_lower is 30 and .*_upper 0"),
        (uniform("vertical_stretch", 1, 2), 0, "needs a crop_size"),
        (uniform("vertical_stretch", 1, 2) + "pad: 1", 16, "cannot be used with"),
    ],
)
def test_wrong_random_sizes_are_named(transform, crop, message):
    with pytest.raises(caffe.Error, match=message):
        ramps(transform, crop)
