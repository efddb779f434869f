import itertools

import numpy as np
import pytest

import caffe
from caffe.proto import caffe_pb2
from onnx_support import IMAGE, assert_agrees, assert_exports, exported, one_layer
from support import MLP, ROOT

pytestmark = pytest.mark.filterwarnings("error::caffe.onnx.ConversionWarning")


def conv(settings):
    return f"convolution_param {{ num_output: 6 {settings} }}"


def recurrent(settings=""):
    return f"recurrent_param {{ num_output: 3 {settings} }}"


def formula(expression, more=""):
    return f'formula_param {{ expression: "{expression}" {more} }}'


# The type, its settings, and optionally the shapes of its bottoms and the number of its tops.
LAYERS = [
    *((kind, "") for kind in ("AbsVal", "BNLL", "Sigmoid", "TanH", "ReLU", "Dropout", "PReLU")),
    ("ReLU", "relu_param { negative_slope: 0.1 }"),
    ("PReLU", "prelu_param { channel_shared: true }"),
    ("PReLU", "", [(2, 5)]),
    ("ELU", "elu_param { alpha: 0.5 }"),
    ("Clip", "clip_param { min: -0.5 max: 1 }"),
    ("Swish", "swish_param { beta: 2 }"),
    ("Threshold", "threshold_param { threshold: 0.3 }"),
    ("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"),
    ("Log", "log_param { base: 10 scale: 0.5 shift: 4 }"),
    ("Power", "power_param { power: 3 scale: 2 shift: -1 }"),
    ("Formula", formula("sin(x) * cos(x) + erf(x) - expm1(-x) / sqrt(1 + log1p(abs(x)))")),
    ("Formula", formula("where(x < 0, x != y, x >= y) + where(relu(y), 2 ^ x, 3)"), [IMAGE] * 2),
    ("Formula", formula("min(x, y) * z + a", 'parameter { name: "a" }'), [IMAGE, (2, 4), (2,)]),
    ("Formula", formula("y + 1"), [IMAGE, (2, 4)]),
    ("Formula", formula("clip(x, 1, -1)")),
    ("Formula", formula("x * where(y > 0, y, y * a)", 'parameter { name: "a" }'), [IMAGE, (2,)]),
    ("Eltwise", "eltwise_param { coeff: [1, -2, 0.5] }", [IMAGE] * 3),
    ("Eltwise", "eltwise_param { operation: PROD }", [IMAGE] * 2),
    ("Eltwise", "eltwise_param { operation: MAX }", [IMAGE] * 3),
    ("Eltwise", "eltwise_param { operation: PROD }", [(2, 1, 7, 1), (2, 4, 1, 6)]),
    *((kind, "") for kind in ("GELU", "HardSwish", "Mish", "DropPath", "LayerNorm", "RMSNorm")),
    ("GELU", "gelu_param { approximate: TANH }"),
    ("HardSigmoid", "hard_sigmoid_param { alpha: 0.4 beta: 0.3 }"),
    ("LayerNorm", "layer_norm_param { axis: 1 eps: 0.1 bias_term: false }"),
    ("LayerNorm", "layer_norm_param { axis: 2 num_axes: -1 scale_term: false }"),
    ("GroupNorm", "group_norm_param { group: 2 }"),
    ("GroupNorm", "group_norm_param { group: 4 }"),
    ("MatMul", "mat_mul_param { transpose_b: true }", [IMAGE, (2, 1, 5, 6)]),
    ("MatMul", "mat_mul_param { transpose_a: true }", [(2, 3, 4), (2, 3, 5)]),
    ("Attention", "attention_param { heads: 2 }", [(2, 5, 12)]),
    (
        "Attention",
        "attention_param { scale: 0.3 }",
        [(2, 5, 4), (2, 3, 4), (2, 3, 6), (2, 1, 5, 3)],
    ),
    *(
        ("Attention", f"attention_param {{ heads: 2 {more} }}", [(2, 4, 7, 12)])
        for more in ("", "window: 2", "window: 3 shift: 1 relative_position_bias: true")
    ),
    ("Reverse", "reverse_param { axis: 2 }"),
    ("Tile", "tile_param { axis: 2 }", [(2, 4, 1, 6), IMAGE]),
    ("Convolution", conv("kernel_size: 3 stride: 2 pad: 2 dilation: 2 group: 2")),
    ("Convolution", conv("kernel_h: 1 kernel_w: 3 pad_w: 1 bias_term: false"), [IMAGE] * 2, 2),
    ("Convolution", conv("kernel_size: [2, 3, 1] stride: [1, 2, 1]"), [(2, 2, 4, 5, 3)]),
    ("Convolution", conv("kernel_size: 3 axis: 2")),
    ("Convolution", conv("kernel_size: 1"), [(2, 5)]),
    ("Deconvolution", conv("kernel_size: 4 stride: 2 pad: 1 group: 2")),
    ("Deconvolution", conv("kernel_size: 2 stride: 3 dilation: 2")),
    ("Im2col", "convolution_param { kernel_h: 2 kernel_w: 3 stride: 2 pad: 1 }"),
    ("InnerProduct", "inner_product_param { num_output: 5 }"),
    ("InnerProduct", "inner_product_param { num_output: 5 axis: 2 transpose: true }"),
    ("InnerProduct", "inner_product_param { num_output: 5 axis: -1 bias_term: false }"),
    ("BatchNorm", "batch_norm_param { eps: 0.1 }"),
    ("BatchNorm", "", [(2,)]),
    ("BatchNorm", "batch_norm_param { use_global_stats: false }"),
    ("Scale", "scale_param { bias_term: true }"),
    ("Scale", "scale_param { axis: 2 num_axes: -1 }"),
    ("Scale", "scale_param { num_axes: 0 bias_term: true }"),
    ("Scale", "scale_param { axis: 0 }", [IMAGE, (2, 4)]),
    ("Scale", "scale_param { bias_term: true }", [IMAGE, (4, 7)]),
    ("Bias", "bias_param { axis: -1 }"),
    ("Bias", "bias_param { axis: 0 }", [IMAGE, (2,)]),
    ("LRN", "lrn_param { local_size: 3 alpha: 0.7 beta: 0.6 k: 2 }"),
    ("LRN", "lrn_param { alpha: 0.7 k: 2 norm_region: WITHIN_CHANNEL }"),
    ("MVN", "mvn_param { eps: 0.2 }"),
    ("MVN", "mvn_param { across_channels: true normalize_variance: false }", [(2, 5)]),
    ("MVN", "", [(2, 3, 5)]),
    ("Softmax", ""),
    ("Softmax", "softmax_param { axis: -2 }"),
    *(
        ("Reduction", f"reduction_param {{ operation: {name} axis: 2 coeff: 3 }}")
        for name in ("SUM", "ASUM", "SUMSQ", "MEAN")
    ),
    ("Pooling", "pooling_param { global_pooling: true }"),
    ("Pooling", "pooling_param { global_pooling: true pool: AVE }"),
    ("Pooling", "pooling_param { kernel_size: 3 stride: 2 pad: 1 }", [IMAGE], 2),
    ("Pooling", "pooling_param { kernel_size: 1 stride: 3 }", [IMAGE], 2),
    ("Pooling", "pooling_param { pool: AVE kernel_h: 2 kernel_w: 3 stride: 2 pad_h: 0 pad_w: 1 }"),
    ("SPP", "spp_param { pyramid_height: 3 }", [(2, 3, 11, 14)]),
    ("SPP", "spp_param { pyramid_height: 2 pool: AVE }"),
    ("SPP", "spp_param { pyramid_height: 1 }"),
    ("Concat", "concat_param { axis: -1 }", [IMAGE, (2, 4, 7, 1)]),
    ("Concat", "concat_param { concat_dim: 0 }", [IMAGE] * 2),
    ("Slice", "", [IMAGE], 2),
    ("Slice", "slice_param { axis: 2 slice_point: [1, 5] }", [IMAGE], 3),
    ("Crop", "crop_param { offset: [1, 2] }", [IMAGE, (2, 1, 3, 4)]),
    ("Crop", "crop_param { axis: 0 }", [IMAGE, (2, 1, 3, 4)]),
    ("Flatten", "flatten_param { axis: 0 end_axis: 1 }"),
    ("Reshape", "reshape_param { shape { dim: [0, -1, 3] } }"),
    ("Reshape", "reshape_param { shape { dim: [1, -1, 4] } }"),
    ("Tile", "tile_param { axis: 2 tiles: 3 }"),
    ("Split", "", [IMAGE], 2),
    ("LSTM", recurrent(), [(4, 2, 5, 2), (4, 2)]),
    ("LSTM", recurrent("expose_hidden: true"), [(4, 2, 5), (4, 2), (2, 6), *[(1, 2, 3)] * 2], 3),
    ("RNN", recurrent(), [(4, 2, 5), (4, 2), (2, 6)]),
    ("RNN", recurrent("expose_hidden: true"), [(1, 2, 5), (1, 2), (1, 2, 3)], 2),
    ("GRU", recurrent(), [(4, 2, 5), (4, 2), (2, 6)]),
    ("GRU", recurrent("expose_hidden: true"), [(3, 2, 5), (3, 2), (1, 2, 3)], 2),
    ("LSTMUnit", "", [(1, 2, 3), (1, 2, 12), (1, 2)], 2),
]


@pytest.mark.parametrize("row", LAYERS, ids=lambda row: row[0])
def test_layer_gives_the_same_at_any_batch_size(row):
    assert_exports(one_layer(*row))


@pytest.mark.parametrize(
    ("row", "nodes"),
    [
        (("BNLL", ""), "Softplus"),
        (("ReLU", "relu_param { negative_slope: 0.1 }"), "LeakyRelu"),
        (("PReLU", ""), "PRelu"),
        (("ELU", ""), "Elu"),
        (("ReLU6", ""), "Clip"),
        (("Swish", ""), "Sigmoid Mul"),
        (("Eltwise", "eltwise_param { operation: MAX }", [IMAGE] * 2), "Max"),
        (("Formula", formula("x * tanh(softplus(x))")), "Softplus Tanh Mul"),
        (("Formula", formula("clip(0.5 + x * 0.2, 0, 1) * x")), "HardSigmoid Mul"),
        (("Scale", "scale_param { axis: 2 num_axes: 1 }"), "Mul"),
        (("Deconvolution", conv("kernel_size: 2")), "ConvTranspose"),
        (("Pooling", "pooling_param { global_pooling: true pool: AVE }"), "GlobalAveragePool"),
        (("Upsample", "upsample_param { scale: 2 }"), "Resize"),
        (("Reorg", "reorg_param { stride: 2 reverse: true }"), "DepthToSpace"),
    ],
)
def test_layer_becomes_the_nodes_that_runtimes_know(row, nodes):
    conversion = exported(one_layer(*row))
    assert [node.op_type for node in conversion.model.graph.node] == nodes.split()
    assert_agrees(conversion, batch=3)


@pytest.mark.parametrize(
    "coordinates", ["HALF_PIXEL", "PYTORCH_HALF_PIXEL", "ALIGN_CORNERS", "ASYMMETRIC"]
)
@pytest.mark.parametrize("size", ["scale: [2, 0.5]", "scale: [0.2, 1.7]", "size: [9, 1]"])
def test_every_interpolation_is_one_resize(coordinates, size):
    roundings = caffe_pb2.InterpolateParameter.Rounding.keys()
    for mode in ("LINEAR", "CUBIC", *(f"NEAREST rounding: {name}" for name in roundings)):
        settings = f"interpolate_param {{ {size} coordinates: {coordinates} mode: {mode} }}"
        text = one_layer("Interpolate", settings)
        conversion = exported(text)
        assert [node.op_type for node in conversion.model.graph.node].count("Resize") == 1
        assert_agrees(conversion, batch=3)


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize("rounding", ["CEIL", "FLOOR"])
def test_pooling_of_every_small_geometry(method, rounding):
    text = 'input: "x" input_shape { dim: [1, 2, 7, 8] }'
    for kernel, stride, pad in itertools.product(range(1, 5), range(1, 5), range(3)):
        if pad < kernel:
            text += f"""layer {{ type: "Pooling" bottom: "x" top: "y{kernel}{stride}{pad}"
                pooling_param {{ pool: {method} round_mode: {rounding}
                                 kernel_size: {kernel} stride: {stride} pad: {pad} }} }}"""
    assert_agrees(exported(text), batch=2)


@pytest.mark.parametrize("operation", ["SUM", "MEAN"])
def test_reduction_over_the_batch_follows_its_size(operation):
    text = one_layer("Reduction", f"reduction_param {{ operation: {operation} coeff: 3 }}")
    pytest.importorskip("onnxruntime")
    assert exported(text).differences(batch=5)["y0"] < 1e-5


def test_stochastic_pooling_gives_its_expectation():
    text = one_layer("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 3 stride: 2 }")
    assert_agrees(exported(text), inputs={"x0": np.random.default_rng(0).random})


@pytest.mark.parametrize(
    "settings",
    ["", "top_k: 3 out_max_val: true", "axis: 1", "axis: -1 top_k: 2", "axis: 2 out_max_val: true"],
)
def test_argmax_puts_the_last_of_equals_first(settings):
    def ties(shape):
        return np.random.default_rng(0).integers(0, 5, shape)

    conversion = exported(one_layer("ArgMax", f"argmax_param {{ {settings} }}"))
    assert_agrees(conversion, batch=3, inputs={"x0": ties})


@pytest.mark.parametrize(
    ("row", "index"),
    [
        (("Embed", "embed_param { input_dim: 3 num_output: 4 }", [(2, 5)]), "x0"),
        (("BatchReindex", "", [IMAGE, (2,)]), "x1"),
        (("Filter", "", [IMAGE, (2, 1)]), "x1"),
    ],
)
def test_layers_that_read_indices(row, index):
    def indices(shape):
        return np.resize([2, 0, 1], shape)

    assert_agrees(exported(one_layer(*row)), batch=3, inputs={index: indices})


def test_layers_after_a_filter_follow_its_number_of_items():
    text = one_layer("Filter", "", [IMAGE, (2, 1)])
    text += """layer { type: "InnerProduct" bottom: "y0" top: "z" name: "fc"
                       inner_product_param { num_output: 3 } }
               layer { type: "Softmax" bottom: "z" top: "z" }"""
    conversion = exported(text)
    assert conversion.model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "selected"
    assert_agrees(conversion, batch=3, inputs={"x1": lambda shape: np.resize([1, 0, 1], shape)})


RESIDUAL = """
input: "data" input_dim: [1, 3, 8, 8]
layer { name: "scaled" type: "Power" bottom: "data" top: "data" power_param { scale: 0.5 } }
layer { name: "a" type: "Convolution" bottom: "data" top: "a" param { name: "w" }
        convolution_param { num_output: 3 kernel_size: 3 pad: 1 } }
layer { name: "bn" type: "BatchNorm" bottom: "a" top: "a" }
layer { name: "scale" type: "Scale" bottom: "a" top: "a" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
layer { name: "b" type: "Convolution" bottom: "a" top: "b" param { name: "w" }
        convolution_param { num_output: 3 kernel_size: 3 pad: 1 } }
layer { name: "bn2" type: "BatchNorm" bottom: "b" top: "normal" }
layer { name: "scale2" type: "Scale" bottom: "normal" top: "c" }
layer { name: "sum" type: "Eltwise" bottom: ["a", "c", "normal"] top: "sum" }
layer { name: "noise" type: "Dropout" bottom: "sum" top: "noise" include { phase: TRAIN } }
"""


def test_in_place_layers_and_shared_weights():
    conversion = exported(RESIDUAL)
    graph = conversion.model.graph
    ops = "Mul Conv BatchNormalization Relu Conv BatchNormalization Mul Add Add"
    assert [node.op_type for node in graph.node] == ops.split()
    assert len({node.input[1] for node in graph.node if node.op_type == "Conv"}) == 1
    assert [value.name for value in (*graph.input, *graph.output)] == ["data", "sum"]
    assert_agrees(conversion, batch=2)


def test_batch_norm_without_statistics_divides_by_eps_alone():
    text = one_layer("BatchNorm")
    assert_agrees(caffe.onnx.export_net(text, caffe.Net(text, caffe.TEST)))


def test_v1_net():
    text = """input: "data" input_dim: [1, 2, 6, 6]
    layers { name: "conv" type: CONVOLUTION bottom: "data" top: "conv" blobs_lr: [1, 2]
             convolution_param { num_output: 3 kernel_size: 3 } }
    layers { name: "prob" type: SOFTMAX bottom: "conv" top: "prob" }"""
    assert_agrees(exported(text), batch=2)


def test_constants_and_silence():
    text = """input: "x" input_shape { dim: [1, 3] }
    layer { name: "p" type: "Parameter" top: "p" parameter_param { shape { dim: 3 } } }
    layer { type: "DummyData" top: ["d", "e"]
            dummy_data_param { shape { dim: 3 } data_filler { value: 2 } } }
    layer { type: "Silence" bottom: "e" }
    layer { type: "Scale" bottom: ["x", "p"] top: "y" }
    layer { type: "Bias" bottom: ["y", "d"] top: "z" }"""
    assert_agrees(exported(text), batch=2)


def test_chosen_outputs_shapes_and_batch():
    text = RESIDUAL + 'layer { name: "mine" type: "Python" bottom: "sum" top: "out" }'
    weights = caffe.Net(RESIDUAL, caffe.TEST)
    with pytest.raises(caffe.onnx.ConversionError, match=r'"mine" \(Python\).*"sum"'):
        caffe.onnx.export_net(text, weights)
    shapes = {"data": (4, 3, 5, 9)}
    conversion = caffe.onnx.export_net(
        text, weights, outputs=["a", "data"], shapes=shapes, fixed_batch=True
    )
    assert conversion.input_shapes(2) == shapes
    assert [value.name for value in conversion.model.graph.output] == ["a", "data_2"]
    assert_agrees(conversion)


def test_net_that_fixes_its_batch_size_says_so():
    text = one_layer("Reshape", "reshape_param { shape { dim: [8, 42] } }")
    with pytest.warns(caffe.onnx.ConversionWarning, match='fixed at 2.*"it"'):
        conversion = exported(text)
    assert conversion.input_shapes(3) == {"x0": IMAGE}
    assert_agrees(conversion)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (one_layer("HingeLoss", "", [(2, 3), (2,)]), {}, r'layer "it" \(HingeLoss\)'),
        (
            one_layer("Interpolate", "interpolate_param { scale: 0.5 antialias: true }"),
            {},
            "antialias",
        ),
        (
            one_layer(
                "Interpolate", "interpolate_param { scale: 1.7 coordinates: HALF_PIXEL_SYMMETRIC }"
            ),
            {},
            '"it".*SYMMETRIC',
        ),
        (one_layer("Dropout", "phase: TRAIN"), {}, '"it".*drops values'),
        (ROOT / "models/lenet/train_val.prototxt", {}, r"\(Data\).*export a deploy net"),
        (MLP, {"outputs": ["z"]}, 'no blob named "z"'),
        (MLP, {"shapes": {"z": [1]}}, 'no input "z"; the inputs are x'),
        (
            one_layer(
                "DummyData", 'dummy_data_param { shape {} data_filler { type: "uniform" } }', []
            ),
            {},
            '"it".*"uniform" filler',
        ),
    ],
)
def test_refusals_name_the_cause(text, options, message):
    with pytest.raises(caffe.onnx.ConversionError, match=message):
        caffe.onnx.export_net(text, **options)


def test_a_top_without_a_counterpart_is_refused_only_if_it_is_needed():
    text = one_layer("BN", "bn_param { bn_mode: LEARN }", tops=2)
    with pytest.raises(caffe.onnx.ConversionError, match=r'"it" \(BN\).*further tops'):
        exported(text)
    assert_agrees(exported(text, outputs=["y0"]), batch=3)


def test_differences_see_a_wrong_weight():
    pytest.importorskip("onnxruntime")
    conversion = exported(MLP)
    assert conversion.differences(batch=5)["y"] < 1e-5
    conversion.net.params["fc2"][1].data[0] += 1
    assert conversion.differences(batch=5)["y"] > 0.1
