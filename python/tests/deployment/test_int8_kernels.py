"""Quantised layers in bytes give what the reference kernels do with rounded floats."""

import numpy as np
import pytest

import caffe
from caffe import layers as L
from support import BUILD, assert_close, run

WEIGHTS = {
    "weight_filler": {"type": "msra"},
    "bias_filler": {"type": "gaussian"},
    "weight_quantization": {"bits": 8},
}
STEP = 0.0371
ACTIVATIONS = [
    lambda x: x,
    L.ReLU,
    L.ReLU6,
    L.HardSwish,
    lambda x: L.ReLU(x, negative_slope=0.1),
    lambda x: L.Clip(x, min=-0.5, max=1.25),
]


def rounded(x, scale=STEP, zero_point=101):
    return L.Quantize(x, scale=scale, zero_point=zero_point)


def both(top, shape, precision="fp32"):
    """The result of the fused net, and the reference's."""
    net = caffe.Net(caffe.to_proto(top), caffe.TEST)
    x = np.random.default_rng(1).normal(0, 1.5, shape)
    net.set_lean()
    net.set_precision(precision)
    fused = net(x)
    net.set_reference()
    return fused, net(x)


def assert_same_codes(top, shape, step=STEP):
    """A sum that lies within fp32's error of a tie may round either way."""
    fused, reference = both(top, shape)
    errors = np.abs(fused - reference)
    assert np.ptp(reference) > 0
    assert errors.max() < 1.6 * step
    assert (errors > 1e-4).sum() <= 2 + errors.size / 500


def random_convolution(seed):
    draw = np.random.default_rng(seed)

    def pick(*choices):
        return choices[draw.integers(len(choices))]

    groups, inputs, outputs = pick(
        *[(1, pick(1, 3, 4, 7, 16, 33, 64), pick(1, 5, 16, 24, 40, 64, 70, 136))] * 2,
        *[(1, pick(21, 64, 70, 96), pick(64, 70, 136))] * 2,
        *[(pick(3, 16, 32, 40, 72, 130), 1, 1)] * 2,
        (pick(2, 3, 8), pick(1, 2, 4, 6, 16), pick(2, 3, 4, 16, 48)),
    )
    axes = pick(1, 2, 2, 2, 2)
    kernel = [pick(1, 1, 2, 3, 3, 5) for _ in range(axes)]
    window = {
        "kernel_size": kernel,
        "stride": [pick(1, 1, 2, 3) for _ in kernel],
        "pad": [pick(0, size // 2, 2) for size in kernel],
        "dilation": [pick(1, 1, 1, 2) for _ in kernel],
    }
    shape = (pick(1, 2, 3), groups * inputs, *(pick(9, 10, 14, 31) for _ in kernel))
    return shape, {"num_output": groups * outputs, "group": groups, **window, **WEIGHTS}, pick


@pytest.mark.parametrize("seed", range(120))
def test_convolutions(device, seed):
    shape, settings, pick = random_convolution(seed)
    x = rounded(L.Input(shape={"dim": shape}), pick(STEP, STEP / 4), pick(0, 30, 101, 255))
    y = L.Convolution(x, **settings)
    if pick(False, False, True):
        shortcut = rounded(L.Convolution(x, **settings), 0.05123, 77)
        y = L.Eltwise(shortcut, rounded(y, 0.04317, 130) if pick(False, True) else y)
    y = pick(*ACTIVATIONS)(y)
    assert_same_codes(
        rounded(y, 0.06029, pick(0, 120)) if pick(True, True, False) else y, shape, 0.06029
    )


@pytest.mark.parametrize("seed", range(24))
def test_a_shortcut_after_the_activation(device, seed):
    shape, settings, pick = random_convolution(1000 + seed)
    x = rounded(L.Input(shape={"dim": shape}), STEP, pick(0, 101))
    shortcut = rounded(L.Convolution(x, **settings), 0.05123, 77)
    y = L.Eltwise(shortcut, pick(*ACTIVATIONS[1:])(L.Convolution(x, **settings)))
    assert_same_codes(rounded(y, 0.06029, 120) if pick(True, True, False) else y, shape, 0.06029)


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel"),
    [(3, 32, 3), (1, 70, 5), (20, 96, 1), (24, 144, 1), (40, 255, 1), (168, 24, 1)],
)
def test_few_terms_on_many_pixels(device, inputs, outputs, kernel):
    shape = (3, inputs, 131, 127)
    x = rounded(L.Input(shape={"dim": shape}))
    y = L.Convolution(x, num_output=outputs, kernel_size=kernel, pad=kernel // 2, **WEIGHTS)
    assert_same_codes(rounded(L.ReLU(y, negative_slope=0.1)), shape)


@pytest.mark.parametrize(("channels", "outputs"), [(32, 16), (144, 40), (72, 200), (6, 6)])
def test_squeeze_and_excitation(device, channels, outputs):
    shape = (3, channels, 17, 15)
    x = rounded(L.Input(shape={"dim": shape}))
    y = L.Swish(L.Convolution(x, num_output=channels, group=channels, kernel_size=5, **WEIGHTS))
    means = rounded(L.Pooling(y, pool="AVE", global_pooling=True), STEP / 4)
    gates = L.Sigmoid(L.InnerProduct(means, num_output=channels, **WEIGHTS))
    y = L.Convolution(
        rounded(L.Scale(y, gates, axis=0)), num_output=outputs, kernel_size=1, **WEIGHTS
    )
    fused, reference = both(y, shape, "bf16" if device == "gpu" else "fp32")
    assert np.linalg.norm(fused - reference) < 0.015 * np.linalg.norm(reference)


@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 2048), 1), ((5, 37), 1), ((3, 6, 4, 5), 1), ((2, 7, 24), 2)]
)
@pytest.mark.parametrize("outputs", [10, 200])
def test_inner_products(device, shape, axis, outputs):
    x = rounded(L.Input(shape={"dim": shape}))
    assert_close(*both(L.InnerProduct(x, num_output=outputs, axis=axis, **WEIGHTS), shape), 1e-4)


@pytest.mark.parametrize(("weight", "group"), [(-1, 1), (1, 1), (-1, 64), (1, 64)])
def test_the_largest_codes_do_not_saturate(device, weight, group):
    shape = (1, 64, 6, 6)
    x = rounded(L.Power(L.Input(shape={"dim": shape}), scale=0, shift=255), 1, 0)
    settings = {"weight_filler": {"value": weight}, "weight_quantization": {"bits": 8}}
    y = L.Convolution(x, num_output=64, kernel_size=3, group=group, **settings)
    np.testing.assert_allclose(both(y, shape)[0], weight * 255 * 9 * 64 / group, rtol=1e-6)


@pytest.mark.parametrize("channels", [5, 32, 70])
def test_pools_and_concats(device, channels):
    shape = (2, 8, 13, 12)
    x = rounded(L.Input(shape={"dim": shape}))
    parts = [L.Convolution(x, num_output=n, kernel_size=1, **WEIGHTS) for n in (channels, 9)]
    joined = L.Concat(L.ReLU(parts[0]), parts[1], L.Pooling(x, kernel_size=3, pad=1))
    y = rounded(L.Pooling(joined, kernel_size=3, stride=2), 0.05, 60)
    assert_same_codes(y, shape, 0.05)
    assert_same_codes(L.Pooling(y, pool="AVE", kernel_size=2), shape, 0.05)


@pytest.mark.parametrize("channels", [5, 32])
def test_an_enlarged_image_joins_one_of_another_grid(device, channels):
    shape = (2, channels, 12, 9)
    x = rounded(L.Input(shape={"dim": shape}))
    small = L.Convolution(x, num_output=channels, kernel_size=3, stride=3, **WEIGHTS)
    joined = rounded(L.Concat(L.Upsample(small, scale=3), x), 0.05, 60)
    assert_same_codes(joined, shape, 0.05)


def test_new_weights_take_effect(device):
    y = L.InnerProduct(rounded(L.Input(shape={"dim": [1, 9]})), num_output=4, **WEIGHTS)
    net = caffe.Net(caffe.to_proto(y), caffe.TEST)
    x = np.ones((1, 9))
    before = net(x)
    for blob in net.params["InnerProduct1"]:
        blob.data[...] *= -2
    assert_close(net(x), -2 * before)


def test_rounding_passes_the_gradient_within_its_range():
    spec = caffe.to_proto(rounded(L.Input(shape={"dim": [6]}), 0.5, 2))
    spec.force_backward = True
    net = caffe.Net(spec, caffe.TRAIN)
    assert_close(net([-3, -0.3, 0.25, 0.75, 126.4, 200]), [-1, -0.5, 0, 1, 126.5, 126.5])
    (gradient,) = net.backward(**{net.outputs[0]: np.full(6, 3)}).values()
    assert_close(gradient, [0, 3, 3, 3, 3, 0])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('type: "Quantize"', "scale is 0; give a positive"),
        ('type: "Quantize" quantize_param { scale: 1 zero_point: 256 }', "zero_point is 256"),
        ("weight_quantization { bits: 9 }", "bits is 9"),
        ("weight_quantization { scale: [1, 1] }", "has 2 scales"),
    ],
)
def test_wrong_settings_are_refused(settings, cause):
    product = (
        "" if "type" in settings else 'type: "InnerProduct" inner_product_param {num_output: 3}'
    )
    source = 'input: "x" input_shape { dim: 1 dim: 4 }\n'
    with pytest.raises(caffe.NetError, match=cause):
        caffe.Net(f'{source} layer {{ bottom: "x" top: "y" {product} {settings} }}', caffe.TEST)


def test_strides_beyond_hoppers_kernels(device):
    shape = (3, 80, 30, 41)
    x = rounded(L.Input(shape={"dim": shape}))
    y = L.Convolution(x, num_output=72, kernel_size=3, stride=[9, 1], pad=1, **WEIGHTS)
    assert_same_codes(rounded(L.ReLU(y)), shape)


def test_a_block_is_one_step_from_bytes_to_bytes(tmp_path):
    x = rounded(L.Input(shape={"dim": [1, 16, 8, 8]}))
    for _ in range(3):
        y = L.Convolution(x, num_output=16, kernel_size=3, pad=1, **WEIGHTS)
        x = rounded(L.ReLU(L.Eltwise(x, rounded(y))))
    (tmp_path / "net").write_text(str(caffe.to_proto(x)))
    steps = run(BUILD / "tools/caffe", "explain", "--model", "net").stdout
    if "simd" not in steps:
        pytest.skip("this build or processor has no int8 kernels")
    assert steps.count("Int8Convolution") == 3
    assert steps.count("Region") == 2


@pytest.mark.parametrize("isa", ["AVX2", "AVX512_CORE"])
def test_without_vnni(isa, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", isa)
    chosen = "cpu and (convolutions or products or saturate or pools)"
    done = run("-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen)
    assert "passed" in done.stdout
