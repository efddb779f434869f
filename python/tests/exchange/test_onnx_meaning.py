"""An imported net means what its model meant: at other sizes, on ties, and in training."""

import numpy as np
import pytest

import caffe
from onnx_support import assert_agrees, model
from support import random

onnx = pytest.importorskip("onnx")

FREE = "N, 4, H, W"
PLANES = "s = Shape(x) planes = Slice(s, zero, two) image = Slice(s, two, four)"
INDICES = {"zero": [0], "two": [2], "four": [4]}
HALVED = "p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)"


def imported(body, x=FREE, portable=False, **constants):
    source = model(body, x=x, **constants)
    return caffe.onnx.import_net(source, shapes={"x": (1, 4, 8, 6)}, portable=portable)


@pytest.mark.filterwarnings("error::caffe.onnx.ConversionWarning")
@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ('y = Resize <mode = "linear"> (x, , f)', {"f": [1, 1, 2.5, 0.7]}),
        ('y = Resize <mode = "cubic", antialias = 1> (x, , f)', {"f": [1, 1, 0.4, 0.6]}),
        ('y = Resize <mode = "linear", axes = [3, 2]> (x, , , n)', {"n": [6, 16]}),
        (f"{HALVED} s = Shape(x) r = Resize(p, , , s) y = Add(r, x)", {}),
        (
            f"{PLANES} m = Mul(image, two) n = Concat <axis = 0> (planes, m) y = Resize(x, , , n)",
            INDICES,
        ),
        (
            f"{PLANES} n = Concat <axis = 0> (planes, m) y = Resize(x, , , n)",
            INDICES | {"m": [16, 12]},
        ),
        (
            "c = Conv(x, w) g = GlobalAveragePool(c) f = Flatten(g) y = Softmax(f)",
            {"w": (5, 4, 3, 3)},
        ),
    ],
)
def test_net_follows_the_size_of_its_input(body, constants):
    pytest.importorskip("onnxruntime")
    conversion = imported(body, **constants)
    for shape in [(1, 4, 8, 6), (2, 4, 13, 20), (1, 4, 6, 8)]:
        assert conversion.differences({"x": random(*shape)})["y"] < 2e-5


@pytest.mark.parametrize(
    ("body", "constants", "portable"),
    [
        ("y = ReduceSum(x, axes)", {"axes": [2, 3]}, False),
        ("y = ReduceMean(x, axes)", {"axes": [1]}, False),
        ("y = Slice(x, a, b, axes)", {"a": [1], "b": [-1], "axes": [3]}, False),
        ('y = Pad <mode = "reflect"> (x, q)', {"q": [0, 0, 1, 1] * 2}, False),
        ('y = Conv <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w)', {"w": (2, 4, 3, 3)}, False),
        ("y = DepthToSpace <blocksize = 2> (x)", {}, False),
        ('y = Resize <mode = "linear"> (x, , f)', {"f": [1, 1, 2.0, 2.0]}, True),
    ],
)
def test_net_that_cannot_follow_raises(body, constants, portable):
    with pytest.warns(caffe.onnx.ConversionWarning, match='axis . of "x" is fixed'):
        conversion = imported(body, portable=portable, **constants)
    assert_agrees(conversion, batch=2)
    conversion.net.blobs["x"].reshape(1, 4, 16, 3)
    with pytest.raises(caffe.NetError, match=r"x_axis_._must_be_"):
        conversion.net.forward()


def test_net_that_computes_with_its_batch_size_takes_no_other():
    with pytest.warns(caffe.onnx.ConversionWarning, match="batch size is fixed at 1"):
        conversion = caffe.onnx.import_net(model("n = Size(x) f = Cast <to = 1> (n) y = Div(x, f)"))
    assert_agrees(conversion)
    with pytest.raises(caffe.NetError, match="x_axis_0_must_be_1"):
        conversion.differences(batch=2)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("rule", ["asymmetric", "half_pixel", "align_corners"])
def test_nearest_takes_the_pixels_that_onnx_runtime_takes(rule, rounding):
    resize = f'Resize <coordinate_transformation_mode = "{rule}", nearest_mode = "{rounding}">'
    sizes = {f"n{size}": [1, 1, size] for size in range(2, 50)}
    body = " ".join(f"y{name} = {resize} (x, , , {name})" for name in sizes)
    outputs = " ".join(f"y{name}" for name in sizes)
    for old in (6, 14, 26):
        assert_agrees(
            caffe.onnx.import_net(model(body, x=f"1, 1, {old}", outputs=outputs, **sizes))
        )


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("scales", [[1, 1, 2.0, 3.0], [1, 2.0, 1.5, 1]])
def test_resize_of_any_axes(scales, portable):
    source = model("y = Resize(x, , f)", f=scales)
    conversion = caffe.onnx.import_net(source, portable=portable)
    assert ("Interpolate" in str(conversion.definition)) != portable
    assert_agrees(conversion, batch=2)


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("last", [0, 1])
def test_argmax_chooses_among_equals_as_the_model_says(last, portable):
    source = model(f"y = ArgMax <axis = 1, select_last_index = {last}> (x)", x="N, 4")
    conversion = caffe.onnx.import_net(source, portable=portable)
    assert conversion.net.forward(x=np.array([[1, 5, 0, 5]]))["y"].item() == (3 if last else 1)
    assert not portable or "prefer_first" not in str(conversion.definition)


LITERAL = "k = Constant <value = float[4, 1, 1] {1, 2, 3, 4}> ()"


@pytest.mark.parametrize(
    ("body", "constants", "learns"),
    [
        ("y = Mul(c, anchors)", {"anchors": (4, 1, 1)}, False),
        ("y = Add(c, grid)", {"grid": (7, 6)}, False),
        (f"{LITERAL} y = Add(c, k)", {}, False),
        (f"{LITERAL} y = PRelu(c, k)", {}, False),
        (f"{LITERAL} blur = Unsqueeze(k, one) y = Conv <group = 4> (c, blur)", {"one": [1]}, False),
        (f"{LITERAL} s = Squeeze(k) y = InstanceNormalization(c, s, s)", {}, False),
        ("y = Add(c, b)", {"b": (4, 1, 1)}, True),
        ("g = Unsqueeze(gamma, axes) y = Mul(c, g)", {"gamma": (4,), "axes": [1, 2]}, True),
        ("y = InstanceNormalization(c, s, s)", {"s": (4,)}, True),
    ],
)
def test_only_parameters_learn(body, constants, learns):
    conversion = caffe.onnx.import_net(model(f"c = Conv(x, w) {body}", w=(4, 4, 1, 1), **constants))
    conversion.definition.layer.add(type="Reduction", bottom=["y"], top=["sum"], loss_weight=[1])
    settings = 'base_lr: 0.1 weight_decay: 0.1 lr_policy: "fixed"'
    solver = caffe.get_solver(settings, net=conversion.definition)
    conversion.net.save("imported.caffemodel")
    solver.net.copy_from("imported.caffemodel")
    solver.net.blobs["x"].data[...] = random(1, 4, 7, 6)
    solver.step(1)
    changed = [
        not np.array_equal(before.data, after.data)
        for name, blobs in conversion.net.params.items()
        for before, after in zip(blobs, solver.net.params[name], strict=True)
    ]
    assert changed[0] and set(changed[1:]) == {learns}
