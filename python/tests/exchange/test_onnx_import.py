import itertools

import numpy as np
import pytest

import caffe
from onnx_support import assert_agrees, exported, model, one_layer
from support import ROOT

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("error::caffe.onnx.ConversionWarning")

BVLC_LACKS = ("Clip", "Swish", "Permute", "round_mode", "Interpolate", "prefer_first", "Formula")
BVLC_LACKS += ("GELU", "HardSigmoid", "Mish")


def row(*body, **settings):
    return pytest.param(" ".join(body), settings, id=body[-1].split()[2].split("(")[0])


def types(conversion):
    return [layer.type for layer in conversion.definition.layer[1:]]


FILTERS = {"w": (6, 4, 3, 3), "b": (6,)}
STATISTICS = dict.fromkeys("sbmv", (4,))
PLAIN = "Abs Exp Relu Sigmoid Softplus Softsign Tanh Neg Selu Mish HardSwish HardSigmoid Identity"
FORMULAS = "Erf Sin Cos Sinh Cosh Sign Shrink ThresholdedRelu"
COMPARISONS = "Greater GreaterOrEqual Less LessOrEqual Equal"
REDUCTIONS = ("L1", "L2", "Max", "Mean", "Min", "Sum", "SumSquare")

GRAPHS = [
    *(row(f"y = {op}(x)") for op in PLAIN.split()),
    *(row(f"y = {op} <alpha = 0.3> (x)") for op in ("LeakyRelu", "Elu", "Celu")),
    *(row("e = Exp(x)", f"y = {op}(e)") for op in ("Log", "Sqrt", "Reciprocal")),
    *(row(f"y = {op}(x)") for op in FORMULAS.split()),
    *(row("s = Sigmoid(x)", f"y = {op}(s)") for op in ("Tan", "Atanh")),
    row("c = Cosh(x) d = Add(c, c)", "y = Acosh(d)"),
    *(row(f'y = Gelu <approximate = "{kind}"> (x)', opset=20) for kind in ("none", "tanh")),
    *(
        row(f"r = Clip(x, a, b) c = {op}(x, r)", "y = Where(c, a, x)", a=-0.5, b=0.5)
        for op in COMPARISONS.split()
    ),
    *(
        row(
            "a = Less(x, k) g = GlobalAveragePool(x) b = Less(g, x) n = Not(b)",
            f"c = {op}(a, n)",
            "y = Cast <to = 1> (c)",
            k=(4, 1, 6),
        )
        for op in ("And", "Or", "Xor")
    ),
    row("l = Log(x) n = IsNaN(l)", "y = Where(n, x, l)"),
    row("c = Less(x, k) w = Where(c, low, x)", "y = Exp(w)", k=0.0, low=-np.inf),
    row("y = Pow(k, x)", k=2.0),
    row("e = Exp(x)", "y = Pow(e, k)", k=(6,)),
    row("e = Exp(x) g = ReduceMax(e, one)", "y = Div(g, e)", one=[1]),
    row("y = Max(x, k)", k=(7, 1)),
    row("y = PRelu(x, a)", a=(4, 1, 1)),
    row("y = PRelu(x, a)", a=(1,)),
    row("y = Clip(x, low, high)", low=-0.5, high=1.0),
    row("y = Clip(x, , high)", high=1.0),
    row("y = Clip <min = 0.0, max = 1.0> (x)", opset=9),
    row("y, mask = Dropout(x, ratio)", ratio=0.2),
    row("y = Pow(x, three)", three=3.0),
    *(
        row("p = Exp(x)", f"y = {op}({operands})", c=constant)
        for op in ("Add", "Sub", "Mul", "Div")
        for operands, constant in [("x, c", 2.0), ("c, p", (4, 1, 6)), ("x, p", 0.0)]
    ),
    row("m = ReduceMean(x, one)", "y = Mul(m, c)", one=[1], c=(3, 1, 1)),
    row("g = GlobalAveragePool(x)", "y = Mul(g, x)"),
    row("g = GlobalMaxPool(x)", "y = Add(x, g)"),
    row("g = ReduceMax(x, one)", "y = Mul(x, g)", one=[1]),
    row("t = Tanh(x)", "y = Mean(x, t, x, c)", c=(6,)),
    row("t = Tanh(x)", "y = Min(x, t, c)", c=0.5),
    row("t = Tanh(x)", "y = Max(c, x, t)", c=-0.5),
    row(
        "y = Conv <strides = [2, 1], pads = [1, 0, 1, 0], dilations = [1, 2]> (x, w, b)", **FILTERS
    ),
    row("y = Conv <group = 2> (x, w)", w=(6, 2, 1, 3)),
    row("y = Conv <strides = [2, 2], pads = [0, 2, 2, 0]> (x, w, b)", **FILTERS),
    row('y = Conv <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w, b)', **FILTERS),
    row('y = Conv <auto_pad = "SAME_LOWER"> (x, w)', w=(3, 4, 2, 4)),
    row("y = Conv <pads = [1, 0]> (x, w)", x="N, 4, 9", w=(3, 4, 2)),
    row("y = Conv <strides = [1, 2, 1]> (x, w)", x="N, 2, 4, 5, 3", w=(3, 2, 2, 3, 1)),
    row("p = Pad(x, q)", "y = Conv <strides = [2, 2]> (p, w, b)", q=[0] * 6 + [1, 1], **FILTERS),
    *(
        row(f"y = ConvTranspose <strides = [2, 3], {more}> (x, w, b)", w=(4, 6, 3, 3), b=(6,))
        for more in (
            "pads = [1, 1, 1, 1]",
            "pads = [1, 1, 1, 1], output_padding = [1, 1]",
            "pads = [0, 2, 0, 1], output_padding = [1, 2], dilations = [2, 1]",
            'auto_pad = "SAME_UPPER"',
            'auto_pad = "SAME_LOWER"',
            "output_shape = [14, 17]",
        )
    ),
    row("y = ConvTranspose <group = 2> (x, w)", w=(4, 3, 2, 2)),
    row("f = Flatten(x)", "y = Gemm <transB = 1> (f, w, b)", w=(5, 168), b=(5,)),
    row("y = Gemm <alpha = 2.0, beta = 0.5> (x, w, b)", x="N, 3", w=(3, 5), b=(1, 1)),
    row("y = Gemm <beta = 0.5> (x, w, x)", x="N, 3", w=(3, 3)),
    row("p = MatMul(x, w)", "y = Add(b, p)", w=(6, 5), b=(5,)),
    row("y = BatchNormalization <epsilon = 0.1> (x, s, b, m, v)", **STATISTICS),
    row("y = InstanceNormalization <epsilon = 0.1> (x, s, b)", s=(4,), b=(4,)),
    row("y = GroupNormalization <num_groups = 2> (x, s, b)", opset=21, s=(4,), b=(4,)),
    row("y = LayerNormalization <axis = -2> (x, s, b)", s=(7, 6), b=(7, 6)),
    row("y = RMSNormalization(x, s)", opset=23, s=(6,)),
    row("t = Transpose <perm = [0, 1, 3, 2]> (x)", "y = MatMul(x, t)"),
    row("y = MatMul(w, x)", w=(4, 2, 7)),
    row("y = MatMul(x, w)", w=(6,)),
    row('y = Einsum <equation = "nchw,ncvw->nvch"> (x, x)'),
    row("y = Attention <is_causal = 1> (x, x, x)", opset=23),
    row("y = Attention <scale = 0.3> (x, x, x, m)", opset=23, m=(4, 7, 7)),
    *(
        row(
            "t = Transpose <perm = [1, 0, 2]> (x)",
            f's = {op} <hidden_size = 3, direction = "{way}"{more}> (t, w, r, b)',
            "y = Transpose <perm = [2, 0, 1, 3]> (s)",
            x="N, 4, 5",
            w=(ways, 3 * gates, 5),
            r=(ways, 3 * gates, 3),
            b=(ways, 6 * gates),
        )
        for op, gates, more in [
            ("LSTM", 4, ""),
            ("GRU", 3, ""),
            ("GRU", 3, ", linear_before_reset = 1"),
        ]
        for way, ways in [("forward", 1), ("reverse", 1), ("bidirectional", 2)]
    ),
    row("y = LRN <size = 3, alpha = 0.5, bias = 2.0> (x)"),
    *(row(f"y = {op}(x)", opset=opset) for op in ("Softmax", "LogSoftmax") for opset in (11, 13)),
    row("big = Mul(x, c)", "y = LogSoftmax <axis = 1> (big)", c=200.0),
    row("y = MaxPool <kernel_shape = [3], strides = [2], pads = [1, 1]> (x)", x="N, 4, 8"),
    row("y = AveragePool <kernel_shape = [2, 3, 2], pads = [1, 1, 0, 1, 1, 0]> (x)", x="N,2,4,5,3"),
    row('y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER"> (x)'),
    row("p = Pad(x, q)", "y = AveragePool <kernel_shape = [3, 3]> (p)", q=[0, 0, 1, 1] * 2),
    row("p = Pad(x, q)", "y = MaxPool <kernel_shape = [3, 3]> (p)", q=[0, 0, 1, 1] * 2),
    *(row(f"y = Reduce{kind}(x, axes)", axes=[1, -1]) for kind in REDUCTIONS),
    row("y = ReduceMean <axes = [2, 3], keepdims = 0> (x)", opset=11),
    row("a = ArgMax <axis = 1, keepdims = 0> (x)", "y = Cast <to = 1> (a)"),
    *(
        row(f'y = Pad <mode = "{mode}"> (x, q, v)', opset=19, q=[0, 1, 2, 0, 0, 0, 3, 1], v=1.5)
        for mode in ("constant", "reflect", "edge", "wrap")
    ),
    row("y = Pad <pads = [0, 0, -1, 2, 0, 0, 1, -2]> (x)", opset=9),
    row("y = Reshape(x, shape)", shape=[0, -1, 3]),
    row("y = Reshape(x, shape)", shape=[-1, 7, 6]),
    row("u = Unsqueeze(x, axes)", "y = Squeeze(u, last)", axes=[1, -1], last=[-1]),
    row("y = Flatten <axis = 2> (x)"),
    row("y = Concat <axis = -1> (x, x)"),
    row("a, y, c = Split <axis = 2> (x, sizes)", sizes=[1, 4, 2], outputs="c y"),
    row("a, b, y = Split <axis = 2, num_outputs = 3> (x)"),
    row("y = Slice(x, a, b, axes, steps)", a=[1, -1], b=[99, 0], axes=[1, 3], steps=[1, -2]),
    row("y = Slice <starts = [1], ends = [-2], axes = [2]> (x)", opset=9),
    row("y = Gather <axis = 1> (x, i)", i=[[3, 0, 1], [1, 2, -1]]),
    row("y = Gather <axis = 2> (x, i)", i=2),
    row("y = Tile(x, times)", times=[1, 2, 1, 3]),
    row("g = GlobalMaxPool(x)", "s = Shape(x)", "y = Expand(g, s)"),
    *(
        row(
            f'y = Resize <mode = "{mode}", coordinate_transformation_mode = "{rule}"> (x, , {by})',
            x="1, 4, 7, 6",
            f=[1.0, 1.0, 2.0, 1.7],
            n=[1, 4, 4, 9],
        )
        for mode in ("nearest", "linear", "cubic")
        for rule, by in [("half_pixel", "f"), ("asymmetric", "f"), ("align_corners", ", n")]
    ),
    row('y = Upsample <mode = "nearest"> (x, f)', opset=9, f=[1.0, 1.0, 2.0, 3.0]),
    row('y = Resize <mode = "linear"> (x, f)', opset=10, f=[1.0, 1.0, 2.0, 2.0]),
    # x.view(x.size(0), x.size(1) // 2, -1), and zeros_like.
    row(
        "s = Shape(x) n = Gather(s, zero) c = Gather(s, one) h = Div(c, two)",
        "t = Concat <axis = 0> (n, h, rest)",
        "y = Reshape(x, t)",
        zero=[0],
        one=[1],
        two=[2],
        rest=[-1],
    ),
    row("s = Shape(x) z = ConstantOfShape(s)", "y = Concat <axis = 1> (z, x)"),
    row(
        "s = Size(x) big = Greater(s, few)",
        "y = If(big) <then_branch = a () => (float[] r) { r = Relu(x) },"
        " else_branch = b () => (float[] t) { t = Tanh(x) }>",
        few=3,
    ),
    row("r = Relu(x)", "y = Tanh(r)", outputs="r y"),
]


@pytest.mark.parametrize(("body", "settings"), GRAPHS)
def test_graph_gives_the_same_at_any_batch_size(body, settings):
    conversion = caffe.onnx.import_net(model(body, **settings))
    assert conversion.net.outputs == sorted(settings.get("outputs", "y").split())
    assert_agrees(conversion, batch=3)


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize(
    "op", ["MaxPool <", "AveragePool <", "AveragePool <count_include_pad = 1, "]
)
def test_pooling_of_every_small_geometry(op, portable):
    lines = {}
    for kernel, stride, before, after, ceil in itertools.product(
        (2, 3), (1, 2, 3), range(3), range(3), range(2)
    ):
        if max(before, after) < kernel:
            lines[f"y{len(lines)}"] = (
                f"{op}kernel_shape = [{kernel}, 3], strides = [{stride}, 2], ceil_mode = {ceil},"
                f" pads = [{before}, {after}, {after}, {before}]> (x)"
            )
    body = " ".join(f"{name} = {line}" for name, line in lines.items())
    source = model(body, opset=22, x="N, 2, 7, 8", outputs=" ".join(lines))
    assert_agrees(caffe.onnx.import_net(source, portable=portable), batch=2)


def test_portable_net_has_nothing_that_bvlc_lacks():
    body = """c = Clip(x, low, high) s = Sigmoid(c) w = Mul(c, s)
              y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (w)"""
    source = model(body, low=-1.0, high=0.5)
    assert types(caffe.onnx.import_net(source)) == ["Clip", "Swish", "Pooling"]
    portable = caffe.onnx.import_net(source, portable=True)
    assert not any(word in str(portable.definition) for word in BVLC_LACKS)
    assert_agrees(portable, batch=2)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        *((f"y = {op}(x)", op) for op in ("HardSigmoid", "HardSwish", "Mish")),
        ('y = Gelu <approximate = "tanh"> (x)', "GELU"),
        ("y = Softsign(x)", "Formula"),
        ("e = Exp(x) y = Div(x, e)", "Formula"),
        ("e = Tanh(x) y = Min(x, e)", "Formula"),
    ],
)
def test_op_is_one_layer_or_if_portable_older_layers(body, kind):
    source = model(body, opset=20)
    assert types(caffe.onnx.import_net(source))[body.count(") y") :] == [kind]
    portable = caffe.onnx.import_net(source, portable=True)
    assert not any(word in str(portable.definition) for word in BVLC_LACKS)
    assert_agrees(portable, batch=2)


@pytest.mark.parametrize(
    "layer",
    [
        ("GELU",),
        ("GELU", "gelu_param { approximate: TANH }"),
        ("Mish",),
        ("HardSwish",),
        ("LayerNorm",),
        ("LayerNorm", "layer_norm_param { axis: 1 }"),
        ("RMSNorm",),
        ("Attention", "attention_param { heads: 2 }", [(2, 5, 12)]),
        ("Attention", "", [(2, 5, 4), (2, 3, 4), (2, 3, 6)]),
    ],
    ids=lambda layer: layer[0],
)
def test_a_layer_that_is_spelled_out_is_found_again(layer):
    back = caffe.onnx.import_net(exported(one_layer(*layer)).model)
    moves = ("Input", "Permute", "Reshape")
    assert [kind for kind in types(back) if kind not in moves] == [layer[0]]
    assert_agrees(back, batch=3)


def test_it_says_when_batch_norms_have_been_folded_away():
    source = model("y = Conv(x, w, b)", **FILTERS)
    for index, tensor in enumerate(source.graph.initializer, 1):
        source.graph.node[0].input[index] = tensor.name = f"onnx::Conv_{index}"
    with pytest.warns(caffe.onnx.ConversionWarning, match="folded 1 .*do_constant_folding=False"):
        caffe.onnx.import_net(source)


def test_portable_net_refuses_what_only_a_formula_can_say():
    with pytest.raises(caffe.onnx.ConversionError, match=r'Erf \(node "y"\).*lack Formula'):
        caffe.onnx.import_net(model("y = Erf(x)"), portable=True)


def block():
    """As PyTorch's older exporter writes it, for a batch of one."""
    made = model(
        """n = Sub(x, mean) c = Conv <pads = [1, 1, 1, 1]> (n, w)
           h = BatchNormalization(c, s, b, m, v) a = Add(h, n) r = Relu(a)
           p = GlobalAveragePool(r) f = Reshape(p, flat) d = Dropout(f) l = MatMul(d, fc)
           y = Add(l, bias)""",
        x="1, 4, 7, 6",
        mean=(4, 1, 1),
        w=(4, 4, 3, 3),
        flat=[1, 4],
        fc=(4, 3),
        bias=(3,),
        **STATISTICS,
    )
    scopes = ["", "stage/stage.0/conv/", "stage/stage.0/bn/", "stage/stage.0/", "relu/"]
    for node, scope in zip(made.graph.node, [*scopes, "pool/", "", "drop/", "fc/", "fc/"]):  # noqa: B905
        node.name = f"/{scope}{node.op_type}"
    return made


def test_net_reads_as_if_written_by_hand():
    layers = caffe.onnx.import_net(block()).definition.layer
    assert [(layer.name, layer.type, *layer.top) for layer in layers] == [
        ("x", "Input", "x"),
        ("sub", "Bias", "sub"),
        ("stage.0.conv", "Convolution", "stage.0.conv"),
        ("stage.0.bn", "BatchNorm", "stage.0.conv"),
        ("stage.0.bn_scale", "Scale", "stage.0.conv"),
        ("stage.0.add", "Eltwise", "stage.0.add"),
        ("relu", "ReLU", "stage.0.add"),
        ("pool", "Pooling", "pool"),
        ("reshape_flatten", "Flatten", "reshape_flatten"),
        ("drop.dropout", "Dropout", "drop.dropout"),
        ("fc", "InnerProduct", "y"),
    ]


def test_fixed_batch_becomes_free_and_the_net_trains(device):
    conversion = caffe.onnx.import_net(block())
    definition = conversion.definition
    definition.layer[0].input_param.shape[0].dim[0] = 6
    definition.layer.add(name="label", type="Input", top=["label"]).input_param.shape.add(dim=[6])
    definition.layer.add(name="loss", type="SoftmaxWithLoss", bottom=["y", "label"], top=["loss"])
    solver = caffe.get_solver('type: "Adam" base_lr: 0.03 lr_policy: "fixed"', net=definition)
    conversion.net.save("imported.caffemodel")
    solver.net.copy_from("imported.caffemodel")
    labels = np.arange(6) % 3
    solver.net.blobs["label"].data[...] = labels
    solver.net.blobs["x"].data[...] = 3 * np.eye(4)[labels][:, :, None, None]
    first = np.mean([solver.net.forward()["loss"].item() for _ in range(10)])
    solver.step(150)
    assert np.mean([solver.net.forward()["loss"].item() for _ in range(10)]) < first / 2
    before, after = conversion.net.params, solver.net.params
    assert np.array_equal(before["sub"][0].data, after["sub"][0].data)
    for name, index in [("stage.0.conv", 0), ("stage.0.bn_scale", 1), ("fc", 1)]:
        assert not np.allclose(before[name][index].data, after[name][index].data)


def test_tied_weights_stay_tied_but_equal_zeros_do_not():
    body = "a = Conv(x, w) b = Conv(a, w) c = Conv(b, z) y = Conv(c, z)"
    source = model(body, w=(4, 4, 1, 1), z=np.zeros((4, 4, 1, 1)))
    layers = caffe.onnx.import_net(source).definition.layer[1:]
    assert [[each.name for each in layer.param] for layer in layers] == [
        *[["conv.weight"]] * 2,
        *[[]] * 2,
    ]


def test_external_data_chosen_outputs_and_shapes(tmp_path):
    source = model("c = Conv(x, w, b) y = Ceil(c)", x="N, 4, H, W", **FILTERS)
    (tmp_path / "far").mkdir()
    path = tmp_path / "far/net.onnx"
    onnx.save(source, path, save_as_external_data=True, location="net.data", size_threshold=0)
    with pytest.raises(caffe.onnx.ConversionError, match=r'"x" is \?x4x\?x\?.*--shape x='):
        caffe.onnx.import_net(path, outputs=["c"])
    with pytest.raises(caffe.onnx.ConversionError, match="cannot be 1x3x5x5"):
        caffe.onnx.import_net(path, outputs=["c"], shapes={"x": (1, 3, 5, 5)})
    assert_agrees(caffe.onnx.import_net(path, outputs=["c"], shapes={"x": (2, 4, 5, 5)}))
    path.with_name("net.data").unlink()
    with pytest.raises(caffe.FileError, match=r"external data.*net\.data"):
        caffe.onnx.import_net(path)


def test_batch_that_cannot_be_freed_is_reported():
    body = "t = Concat <axis = 0> (x, x) y = Mul(t, c)"
    with pytest.warns(caffe.onnx.ConversionWarning, match="fixed at 1"):
        assert_agrees(caffe.onnx.import_net(model(body, x="1, 3", c=(2, 3))))


@pytest.mark.parametrize(
    ("body", "settings", "message"),
    [
        ("e = Ceil(x) f = Ceil(e) y = Floor(f)", {}, r'of Ceil \(node "e"\), Floor \(node "y"\)$'),
        ("y = my.Relu(x)", {}, r'my\.Relu \(node "y"\)'),
        ("n = RandomNormal <shape = [1]> () y = Add(x, n)", {}, "RandomNormal"),
        ("y = Conv(x, x)", {}, r'Conv \(node "y"\).*"x" depending on the data'),
        ("y = MatMul(x, x)", {}, r'MatMul \(node "y"\) does not fit.*row of 6 meets a column of 7'),
        ("y = Cast <to = 7> (x)", {}, "a cast to INT64"),
        ("p, y = MaxPool <kernel_shape = [2, 2]> (x)", {}, "MaxPool.*its output 2"),
        ("y = MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (x)", {}, "dilated"),
        ("y = Reshape(x, shape)", {"shape": [5, 5]}, r'Reshape \(node "y"\) does not fit'),
        ("y = Conv(x, w)", {"w": (6, 3, 1, 1)}, r'Conv \(node "y"\) does not fit'),
        (
            'y = Resize <coordinate_transformation_mode = "align_corners"> (x, , f)',
            {"f": [1, 1, 1.5, 1]},
            "disagree",
        ),
        ("y = Relu(z)", {}, 'reads "z"'),
        ("y = Shape(x)", {}, '"y" does not depend'),
        ("y = Relu(x)", {"opset": 6}, "opset is 6"),
    ],
)
def test_refusals_name_the_op_and_its_node(body, settings, message):
    with pytest.raises(caffe.onnx.ConversionError, match=message):
        caffe.onnx.import_net(model(body, **settings))


def test_exported_net_comes_back():
    there = exported(ROOT / "models/lenet/deploy.prototxt")
    back = caffe.onnx.import_net(there.model)
    assert types(back) == types(there)
    assert_agrees(back, batch=2)
