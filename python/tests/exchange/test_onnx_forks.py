import numpy as np
import pytest

import caffe
from onnx_support import IMAGE, assert_agrees, assert_exports, exported, model, one_layer

VOLUME = [(2, 2, 4, 5, 3)]
CUBE = """kernel_shape { dim: [2, 3, 2] } stride_shape { dim: [2, 2, 1] }
          pad_shape { dim: [1, 1, 0] }"""
LAYERS = [
    ("Permute", "permute_param { order: [0, 2] }"),
    ("Permute", "permute_param { order: [3, 0, 2, 1] }"),
    ("ShuffleChannel", "shuffle_channel_param { group: 2 }", [(2, 6, 3, 2)]),
    ("Reorg", "reorg_param { stride: 2 }", [(2, 8, 4, 6)]),
    ("Reorg", "reorg_param { stride: 2 reverse: true }", [(2, 8, 3, 2)]),
    ("Normalize", ""),
    ("Normalize", "norm_param { eps: 0.5 }"),
    ("Normalize", "norm_param { across_spatial: false channel_shared: false }"),
    ("BN", "bn_param { eps: 0.1 }"),
    ("BN", "bn_param { bn_mode: LEARN }"),
    ("BN", "bn_param { bn_mode: INFERENCE }"),
    ("BatchNorm", "batch_norm_param { scale_bias: true }"),
    ("Axpy", "", [(2, 4, 1, 1), IMAGE, IMAGE]),
    ("Dropout", "dropout_param { dropout_ratio: 0.2 scale_train: false }"),
    ("Convolution", "convolution_param { num_output: 6 kernel_size: 3 hole: 2 }"),
    ("DepthwiseConvolution", "convolution_param { kernel_size: 3 num_output: 8 }"),
    ("ConvolutionDepthwise", "convolution_param { kernel_size: 3 }"),
    ("NdConvolution", f"convolution_param {{ num_output: 6 {CUBE} }}", VOLUME),
    ("NdPooling", f"pooling_param {{ {CUBE} }}", VOLUME),
    ("NdPooling", f"pooling_param {{ pool: AVE {CUBE} }}", VOLUME),
    ("NdPooling", "pooling_param { pool: AVE global_pooling: true }", VOLUME),
    ("Pooling", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }"),
    ("Interp", "interp_param { height: 10 width: 4 }"),
    ("Interp", "interp_param { zoom_factor: 3 pad_beg: -1 pad_end: -2 }"),
    ("Interp", "", [IMAGE, (2, 1, 9, 1)]),
    ("Interpolate", "interpolate_param { scale: [2, 1.7] }"),
    ("Interpolate", "interpolate_param { scale: 1.5 coordinates: ALIGN_CORNERS }"),
    ("Interpolate", "interpolate_param { size: 9 mode: CUBIC exclude_outside: true }"),
    ("Interpolate", "interpolate_param { scale: 2 mode: NEAREST rounding: CEIL }", VOLUME),
    ("Interpolate", "", [IMAGE, (2, 1, 9, 3)]),
    ("ArgMax", "argmax_param { prefer_first: true top_k: 2 }"),
    ("Upsample", "upsample_param { scale_h: 2 scale_w: 3 }"),
]


@pytest.mark.parametrize("row", LAYERS, ids=lambda row: row[0])
def test_layer_gives_the_same_at_any_batch_size(row):
    assert_exports(one_layer(*row))


@pytest.mark.parametrize("settings", ["", "relu6_param { negative_slope: 0.1 }"])
def test_relu6(settings):
    def wide(shape):
        return np.random.default_rng(0).uniform(-9, 9, shape)

    assert_agrees(exported(one_layer("ReLU6", settings)), inputs={"x0": wide})


def test_unpooling_by_a_mask():
    text = one_layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", tops=2)
    text += """layer { type: "Upsample" bottom: ["y0", "y1"] top: "z"
                       upsample_param { pad_out_h: true } }"""
    assert_exports(text)


def test_regions_have_a_number_of_their_own():
    def regions(_):
        return [[0, 0, 0, 11, 13], [1, 2.6, 1, 7, 9], [1, 4, 4, 4, 4], [0, 8, 9, 30, 30]]

    settings = "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }"
    conversion = exported(one_layer("ROIPooling", settings, [IMAGE, (1, 5)]))
    assert conversion.model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "regions"
    assert_agrees(conversion, inputs={"x1": regions})


@pytest.mark.parametrize(
    "settings",
    [
        "code_type: CENTER_SIZE keep_top_k: 9 confidence_threshold: 0.2 nms_param { top_k: 20 }",
        "code_type: CORNER_SIZE clip: true background_label_id: -1 keep_top_k: 1000",
        "variance_encoded_in_target: true background_label_id: 2",
        "confidence_threshold: 99 keep_top_k: 5",
    ],
)
def test_ssd_detects_the_same_boxes(settings):
    text = f"""input: ["image", "offsets", "scores"]
    input_shape {{ dim: [1, 1, 4, 5] }}
    input_shape {{ dim: [1, 240] }} input_shape {{ dim: [1, 180] }}
    layer {{ type: "PriorBox" bottom: ["image", "image"] top: "priors"
             prior_box_param {{ min_size: 2 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2] }} }}
    layer {{ type: "DetectionOutput" bottom: ["offsets", "scores", "priors"] top: "found"
             detection_output_param {{ num_classes: 3 {settings} }} }}"""
    assert_exports(text)


@pytest.mark.parametrize(
    "body",
    [
        "y = Transpose <perm = [0, 2, 3, 1]> (x)",
        "y = DepthToSpace <blocksize = 2> (x)",
        'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)',
        "y = SpaceToDepth <blocksize = 2> (x)",
    ],
)
def test_transpositions_are_imported_as_permute(body):
    source = model(body, x="N, 8, 4, 6")
    assert_agrees(caffe.onnx.import_net(source), batch=3)
    with pytest.raises(caffe.onnx.ConversionError, match="lack Permute"):
        caffe.onnx.import_net(source, portable=True)
