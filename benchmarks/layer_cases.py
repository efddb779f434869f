"""Random shapes and settings for each layer type, which the sweep times."""

import dataclasses
import math
import random
from collections.abc import Callable

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Uniform:
    """A bottom that no layer computes, such as labels, whose fractions a layer cuts off."""

    shape: Shape
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class LayerCase:
    """One layer. A bottom that is a plain shape holds features, which have a gradient.

    Attributes:
        top_rank: The number of the tops' axes, if it is not that of the first bottom.
        differentiable: Whether a loss can follow the tops.
    """

    bottoms: tuple[Shape | Uniform, ...]
    settings: str = ""
    tops: int = 1
    top_rank: int | None = None
    differentiable: bool = True


class Draw:
    """A seeded source of shapes that have about `size` elements."""

    def __init__(self, seed: str, size: int) -> None:
        self._random = random.Random(seed)
        self.size = size

    def pick(self, *choices: int) -> int:
        return self._random.choice(choices)

    def word(self, *choices: str) -> str:
        return self._random.choice(choices)

    def between(self, low: int, high: int) -> int:
        """Each order of magnitude is as likely as any other."""
        return round(math.exp(self._random.uniform(math.log(low), math.log(max(low, high)))))

    def channels(self) -> int:
        """Mostly whole vectors, as in most nets."""
        return self.pick(self.between(3, 300), 8 * self.between(2, 40), 32 * self.between(1, 16))

    def image(self, channels: int = 0, axes: int = 2, cost: float = 1, step: int = 1) -> Shape:
        """`cost` divides the size, and each side is a multiple of `step`."""
        channels = channels or self.channels()
        pixels = self.size / max(cost, 1) / channels
        batch = self.between(1, min(256, int(pixels / 7**axes)))
        side = max(7, round((pixels / batch) ** (1 / axes)))
        sides = (-(-(side + self.pick(0, 0, 1, 3)) // step) * step for _ in range(axes))
        return (batch, channels, *sides)

    def matrix(self, cost: float = 1) -> Shape:
        size = int(self.size / max(cost, 1))
        columns = self.between(8, min(size, 20000))
        return (max(size // columns, 1), columns)

    def scores(self) -> Shape:
        """A classifier's, or a segmenter's."""
        return self.image(self.between(2, 150)) if self.pick(0, 1) else self.matrix()


# An element of a product's operands takes part in about this many multiply-adds at full size.
PRODUCTS_PER_ELEMENT = 1000
WEIGHTS = 'weight_filler { type: "xavier" }'


def labels(scores: Shape) -> Uniform:
    return Uniform((scores[0], *scores[2:]), 0, scores[1] - 0.5)


def each_element(settings: str = "", bottoms: int = 1) -> Callable[[Draw], LayerCase]:
    return lambda draw: LayerCase((draw.image(),) * bottoms, settings)


def one_of(*settings: str, bottoms: int = 1) -> Callable[[Draw], LayerCase]:
    return lambda draw: LayerCase((draw.image(),) * bottoms, draw.word(*settings))


def pair_loss(draw: Draw) -> LayerCase:
    return LayerCase((draw.image(),) * 2, top_rank=0)


def class_loss(draw: Draw) -> LayerCase:
    scores = draw.scores()
    return LayerCase((scores, labels(scores)), top_rank=0)


def convolution(draw: Draw, family: str = "", axes: int = 2, upward: bool = False) -> LayerCase:
    family = family or draw.word("dense", "dense", "first", "last", "grouped", "depthwise")
    inputs, outputs, groups = draw.channels(), draw.channels(), 1
    kernel = draw.pick(1, 1, 3, 3, 3, 5, 7) if axes < 3 else draw.pick(1, 3, 3)
    if family == "first":
        inputs, outputs, kernel = draw.pick(1, 3, 4), 8 * draw.between(2, 12), draw.pick(3, 5, 7, 9)
    elif family == "last":
        outputs, kernel = draw.between(1, 7), draw.pick(1, 3, 3, 9)
    elif family == "grouped":
        groups = draw.pick(2, 3, 4, 8, 32)
        inputs = outputs = groups * draw.pick(2, 4, 8, 16, 20, 32)
    elif family == "depthwise":
        outputs, groups, kernel = inputs, inputs, draw.pick(3, 3, 5, 7)
    stride = draw.pick(1, 2, 2) if upward else draw.pick(1, 1, 2)
    dilation = draw.pick(1, 1, 1, 2, 4) if stride == 1 and kernel == 3 else 1
    if upward and stride == 2:
        kernel = draw.pick(2, 3, 4)
    growth = outputs / inputs * stride ** (axes if upward else -axes)
    products = outputs // groups * kernel**axes / (1 if upward else stride**axes)
    image = draw.image(inputs, axes, max(growth, products / PRODUCTS_PER_ELEMENT))
    return LayerCase(
        (image,),
        f"convolution_param {{ num_output: {outputs} group: {groups} kernel_size: {kernel} "
        f"stride: {stride} dilation: {dilation} pad: {dilation * (kernel - 1) // 2} {WEIGHTS} }}",
    )


def nd_convolution(draw: Draw) -> LayerCase:
    outputs = draw.channels()
    cube = "{{ dim: {0} dim: {0} dim: {0} }}".format
    return LayerCase(
        (draw.image(draw.between(3, 128), 3, 27 * outputs / PRODUCTS_PER_ELEMENT),),
        f"convolution_param {{ num_output: {outputs} kernel_shape {cube(3)} "
        f"pad_shape {cube(1)} stride_shape {cube(draw.pick(1, 1, 2))} {WEIGHTS} }}",
    )


def inner_product(draw: Draw) -> LayerCase:
    inputs, outputs = draw.between(16, 9216), draw.between(2, 4096)
    outputs = min(outputs, max(4 * draw.size // inputs, 2))
    rows = draw.between(1, draw.size * PRODUCTS_PER_ELEMENT // inputs // max(outputs, 1000))
    settings = f"inner_product_param {{ num_output: {outputs} {WEIGHTS} }}"
    return LayerCase(((min(rows, draw.size // outputs + 1), inputs),), settings)


def embed(draw: Draw) -> LayerCase:
    width = draw.channels()
    words = draw.between(10, draw.size // width)
    return LayerCase(
        (Uniform((draw.size // width + 1,), 0, words - 0.5),),
        f"embed_param {{ input_dim: {words} num_output: {width} {WEIGHTS} }}",
        top_rank=2,
    )


def recurrent(draw: Draw) -> LayerCase:
    inputs, hidden = draw.channels(), draw.channels()
    rows = draw.size * PRODUCTS_PER_ELEMENT // (8 * hidden * max(inputs + hidden, 500))
    steps = draw.between(2, min(rows, 100))
    streams = min(max(rows // steps, 1), 256)
    return LayerCase(
        ((steps, streams, inputs), Uniform((steps, streams), 1, 1)),
        f"recurrent_param {{ num_output: {hidden} {WEIGHTS} }}",
    )


def lstm_unit(draw: Draw) -> LayerCase:
    streams, hidden = draw.matrix(cost=4)
    bottoms = (1, streams, hidden), (1, streams, 4 * hidden), Uniform((1, streams), 1, 1)
    return LayerCase(bottoms, tops=2)


def pooling(draw: Draw) -> LayerCase:
    window = draw.word(
        "global_pooling: true",
        "kernel_size: 2 stride: 2",
        "kernel_size: 3 stride: 2",
        "kernel_size: 3 pad: 1",
        "kernel_size: 5 pad: 2",
        "kernel_size: 7 stride: 3",
    )
    pool = draw.word("MAX", "MAX", "MAX", "AVE", "AVE", "AVE", "STOCHASTIC")
    window = "kernel_size: 3 stride: 2" if pool == "STOCHASTIC" else window
    return LayerCase((draw.image(),), f"pooling_param {{ pool: {pool} {window} }}")


def nd_pooling(draw: Draw) -> LayerCase:
    window = f"{{ dim: {draw.pick(1, 2)} dim: 2 dim: 2 }}"
    pool = draw.word("MAX", "AVE")
    settings = f"pooling_param {{ pool: {pool} kernel_shape {window} stride_shape {window} }}"
    return LayerCase((draw.image(axes=3),), settings)


def region_pooling(draw: Draw, position_sensitive: bool) -> LayerCase:
    depth = draw.between(2, 21) if position_sensitive else draw.channels()
    image = draw.image(49 * depth if position_sensitive else depth)
    # Each number of a region is drawn alike, so that the first, its image, must suit the batch.
    side = min(*image[2:], 64)
    regions = Uniform((min(draw.size // (49 * depth) + 1, 2000), 5), 0, 0.99)
    settings = (
        f"psroi_pooling_param {{ output_dim: {depth} group_size: 7 spatial_scale: {side} }}"
        if position_sensitive
        else f"roi_pooling_param {{ pooled_h: 7 pooled_w: 7 spatial_scale: {side} }}"
    )
    return LayerCase((image, regions), settings)


def gated(draw: Draw, settings: str) -> LayerCase:
    """A Scale or a Bias, whose factor is learned or has a value for each channel of each item."""
    image = draw.image()
    if draw.pick(0, 1):
        return LayerCase((image,))
    return LayerCase((image, image[:2]), f"{settings} {{ axis: 0 }}")


def axpy(draw: Draw) -> LayerCase:
    image = draw.image()
    return LayerCase((image[:2], image, image), top_rank=4)


def concat(draw: Draw) -> LayerCase:
    count = draw.pick(2, 2, 3, 4)
    image = draw.image(cost=count)
    widths = (draw.pick(image[1], 32, draw.between(3, image[1])) for _ in range(count))
    return LayerCase(tuple((image[0], width, *image[2:]) for width in widths))


def slices(draw: Draw) -> LayerCase:
    image = draw.image()
    point = draw.pick(image[1] // 2, draw.between(1, image[1] - 1))
    return LayerCase((image,), f"slice_param {{ slice_point: {point} }}", tops=2)


def crop(draw: Draw) -> LayerCase:
    image = draw.image()
    model = Uniform((1, 1, image[2] - 4, image[3] - 4), 0, 0)
    return LayerCase((image, model), "crop_param { offset: 2 }")


def shuffle(draw: Draw) -> LayerCase:
    groups = draw.pick(2, 3, 4, 8)
    image = draw.image(groups * draw.between(4, 120))
    return LayerCase((image,), f"shuffle_channel_param {{ group: {groups} }}")


def select_items(draw: Draw, by_index: bool) -> LayerCase:
    image = draw.image()
    high = image[0] - 0.5 if by_index else 1
    return LayerCase((image, Uniform(image[:1], 0 if by_index else 1, high)))


def enlarged(growth: int, *settings: str, step: int = 1) -> Callable[[Draw], LayerCase]:
    return lambda draw: LayerCase((draw.image(cost=growth, step=step),), draw.word(*settings))


def sigmoid_loss(draw: Draw) -> LayerCase:
    scores = draw.scores()
    return LayerCase((scores, Uniform(scores, 0, 1)), top_rank=0)


def matrix_loss(draw: Draw) -> LayerCase:
    scores = draw.matrix()
    return LayerCase((scores, labels(scores)), top_rank=0)


def infogain_loss(draw: Draw) -> LayerCase:
    classes = draw.between(2, 200)
    scores = (draw.size // classes + 1, classes)
    return LayerCase((scores, labels(scores), Uniform((classes, classes), 0, 1)), top_rank=0)


def contrastive_loss(draw: Draw) -> LayerCase:
    features = draw.matrix()
    return LayerCase((features, features, Uniform(features[:1], 0, 1.99)), top_rank=0)


def center_loss(draw: Draw) -> LayerCase:
    features = draw.matrix()
    classes = draw.between(2, features[0])
    return LayerCase(
        (features, Uniform(features[:1], 0, classes - 0.5)),
        f"center_loss_param {{ num_output: {classes} }}",
        top_rank=0,
    )


def accuracy(draw: Draw) -> LayerCase:
    scores = draw.scores()
    settings = f"accuracy_param {{ top_k: {min(draw.pick(1, 5), scores[1])} }}"
    return LayerCase((scores, labels(scores)), settings, differentiable=False)


def arg_max(draw: Draw) -> LayerCase:
    settings = f"argmax_param {{ axis: 1 top_k: {draw.pick(1, 1, 2)} }}"
    return LayerCase((draw.scores(),), settings, differentiable=False)


def reduction(draw: Draw) -> LayerCase:
    operation, axis = draw.word("SUM", "MEAN", "ASUM", "SUMSQ"), draw.pick(0, 1, 2)
    settings = f"reduction_param {{ operation: {operation} axis: {axis} }}"
    return LayerCase((draw.image(),), settings, top_rank=axis)


def detection_output(draw: Draw) -> LayerCase:
    classes = draw.pick(2, 21, 81)
    priors = min(draw.size // classes + 1, draw.pick(1917, 8732))
    batch = min(draw.size // classes // priors + 1, 32)
    return LayerCase(
        (
            (batch, 4 * priors),
            Uniform((batch, classes * priors), 0, 0.0102),
            Uniform((1, 2, 4 * priors), 0, 1),
        ),
        f"detection_output_param {{ num_classes: {classes} confidence_threshold: 0.01 "
        "keep_top_k: 200 code_type: CENTER_SIZE nms_param { nms_threshold: 0.45 top_k: 400 } }",
        differentiable=False,
    )


def yolo_output(draw: Draw) -> LayerCase:
    classes = draw.pick(1, 20, 80)
    return LayerCase(
        (draw.image(3 * (5 + classes), cost=4),),
        f"yolov3_detection_output_param {{ num_classes: {classes} confidence_threshold: 0.8 "
        "biases: [20, 30, 60, 45, 90, 120] mask: [0, 1, 2] mask_group_num: 1 anchors_scale: 16 }",
        differentiable=False,
    )


def proposal(draw: Draw) -> LayerCase:
    side = min(math.isqrt(draw.size // 36) + 1, draw.between(20, 64))
    sizes = Uniform((1, 3), 16 * side, 16 * side)
    return LayerCase(
        (Uniform((1, 18, side, side), 0, 1), (1, 36, side, side), sizes),
        "proposal_param { ratio: [0.5, 1, 2] scale: [8, 16, 32] min_size: 0 }",
        differentiable=False,
    )


def tokens(draw: Draw, width: int, cost: float = 1) -> Shape:
    rows = max(int(draw.size / max(cost, 1)) // width, 4)
    count = draw.between(4, min(rows, 600))
    return (rows // count, count, width)


def axes_norm(draw: Draw, settings: str) -> LayerCase:
    if draw.pick(0, 1):
        return LayerCase((tokens(draw, draw.channels()),))
    return LayerCase((draw.image(),), f"{settings} {{ axis: 1 }}")


def group_norm(draw: Draw) -> LayerCase:
    groups = draw.pick(1, 8, 32)
    image = draw.image(groups * draw.between(1, 16))
    return LayerCase((image,), f"group_norm_param {{ group: {groups} }}")


def attention(draw: Draw) -> LayerCase:
    heads, depth = draw.between(1, 12), draw.pick(20, 32, 64, 64, 80)
    return LayerCase((tokens(draw, 3 * heads * depth),), f"attention_param {{ heads: {heads} }}")


def mat_mul(draw: Draw) -> LayerCase:
    depth, columns = draw.channels(), draw.channels()
    left = tokens(draw, depth, columns / depth)
    batch = min(left[0], draw.size // (depth * columns) + 1)
    return LayerCase(((batch, *left[1:]), (batch, depth, columns)))


def video(draw: Draw, settings: str) -> LayerCase:
    return LayerCase((draw.image(draw.between(3, 64), 3, cost=2),), settings)


def mixup(draw: Draw) -> LayerCase:
    image = draw.image(3)
    settings = "mixup_param { num_classes: 100 cutmix_alpha: 1 }"
    return LayerCase(
        (Uniform(image, 0, 1), Uniform(image[:1], 0, 99.5)), settings, 2, differentiable=False
    )


def margin(draw: Draw, settings: str) -> LayerCase:
    scores = draw.matrix(cost=4)
    return LayerCase((scores, Uniform(scores[:1], 0, 7.5)), settings)


def pixel_scores(draw: Draw) -> LayerCase:
    scores = draw.image(draw.between(2, 150))
    return LayerCase((scores, labels(scores)), differentiable=False)


def sequences(draw: Draw, kind: str) -> LayerCase:
    steps, classes = draw.between(8, 100), draw.between(4, 200)
    streams = min(draw.size // (steps * classes) + 1, 512)
    words = Uniform((streams, steps // 3), 0, classes - 0.5)
    if kind == "accuracy":
        return LayerCase(((streams, steps, classes), words), differentiable=False)
    if kind == "decoder":
        return LayerCase(((steps, streams, classes),), differentiable=False)
    return LayerCase(((steps, streams, classes), words), top_rank=0)


def fresh_lstm(draw: Draw) -> LayerCase:
    case = recurrent(draw)
    return LayerCase(case.bottoms[:1], case.settings.replace("recurrent_param", "lstm_param"))


def flow(draw: Draw, warps: bool) -> LayerCase:
    image = draw.image(draw.between(16, 196), cost=1 if warps else 8)
    if warps:
        return LayerCase((image, (image[0], 2, *image[2:])))
    return LayerCase(
        (image, image), "correlation_param { pad: 4 kernel_size: 1 max_displacement: 4 }"
    )


PLAIN = (
    "AbsVal BNLL BatchNorm DropPath Dropout ELU Exp HardSigmoid HardSwish Mish PReLU ReLU6 Sigmoid "
    "Swish TanH"
)

CASES: dict[str, Callable[[Draw], LayerCase]] = {
    **{name: each_element() for name in PLAIN.split()},
    "Accuracy": accuracy,
    "ArgMax": arg_max,
    "Attention": attention,
    "Axpy": axpy,
    "BN": each_element("bn_param { slope_filler { value: 1 } }"),
    "BatchReindex": lambda draw: select_items(draw, by_index=True),
    "Bias": lambda draw: gated(draw, "bias_param"),
    "CenterLoss": center_loss,
    "Clip": each_element("clip_param { min: -1 max: 1 }"),
    "Concat": concat,
    "ContrastiveLoss": contrastive_loss,
    "Convolution": lambda draw: convolution(draw, axes=draw.pick(*[2] * 7, 3)),
    "ConvolutionDepthwise": lambda draw: convolution(draw, "depthwise"),
    "Convolution3D": lambda draw: video(
        draw,
        f"convolution3d_param {{ num_output: 32 kernel_size: 3 kernel_depth: 3 pad: 1 {WEIGHTS} }}",
    ),
    "Correlation": lambda draw: flow(draw, warps=False),
    "Crop": crop,
    "CTCGreedyDecoder": lambda draw: sequences(draw, "decoder"),
    "CtcLoss": lambda draw: sequences(draw, "loss"),
    "DiceLoss": class_loss,
    "Flip": each_element(),
    "LabelSpecificAdd": lambda draw: margin(draw, "label_specific_add_param { bias: -0.35 }"),
    "LabelsequenceAccuracy": lambda draw: sequences(draw, "accuracy"),
    "Lstm": fresh_lstm,
    "MarginInnerProduct": lambda draw: margin(
        draw, f"margin_inner_product_param {{ num_output: 8 type: QUADRUPLE {WEIGHTS} }}"
    ),
    "MeanIoU": pixel_scores,
    "Mixup": mixup,
    "Pooling3D": lambda draw: video(
        draw, "pooling3d_param { kernel_size: 2 kernel_depth: 2 stride: 2 }"
    ),
    "SegAccuracy": pixel_scores,
    "Transpose": each_element("transpose_param { dim: [3, 2, 0, 1] }"),
    "Warp": lambda draw: flow(draw, warps=True),
    "Deconvolution": lambda draw: convolution(draw, upward=True),
    "DepthwiseConvolution": lambda draw: convolution(draw, "depthwise"),
    "DetectionOutput": detection_output,
    "Eltwise": one_of(
        *(f"eltwise_param {{ operation: {name} }}" for name in ("SUM", "PROD", "MAX")), bottoms=2
    ),
    "Embed": embed,
    "EuclideanLoss": pair_loss,
    "Filter": lambda draw: select_items(draw, by_index=False),
    "Flatten": lambda draw: LayerCase((draw.image(),), top_rank=2),
    "Formula": one_of(
        'formula_param { expression: "x * tanh(softplus(x))" }',
        'formula_param { expression: "x * (1 + erf(x / sqrt(2))) / 2" }',
        'formula_param { expression: "x + a * sin(x)^2" parameter { name: "a" } }',
    ),
    "GELU": one_of("", "gelu_param { approximate: TANH }"),
    "GRU": recurrent,
    "GroupNorm": group_norm,
    "HingeLoss": matrix_loss,
    "Im2col": enlarged(9, "convolution_param { kernel_size: 3 pad: 1 }"),
    "InfogainLoss": infogain_loss,
    "InnerProduct": inner_product,
    "Interp": enlarged(4, "interp_param { zoom_factor: 2 }"),
    "Interpolate": enlarged(
        4,
        *(f"interpolate_param {{ scale: 2 mode: {m} }}" for m in ("NEAREST", "LINEAR", "CUBIC")),
    ),
    "L1Loss": pair_loss,
    "LRN": one_of("", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }"),
    "LSTM": recurrent,
    "LSTMUnit": lstm_unit,
    "LayerNorm": lambda draw: axes_norm(draw, "layer_norm_param"),
    "Log": each_element("log_param { shift: 100 }"),
    "MVN": one_of("", "mvn_param { across_channels: true }"),
    "MatMul": mat_mul,
    "MultinomialLogisticLoss": matrix_loss,
    "NdConvolution": nd_convolution,
    "NdPooling": nd_pooling,
    "Normalize": one_of("norm_param { across_spatial: false channel_shared: false }", ""),
    "PSROIPooling": lambda draw: region_pooling(draw, position_sensitive=True),
    "Permute": each_element("permute_param { order: [0, 2, 3, 1] }"),
    "Pooling": pooling,
    "Power": one_of("power_param { power: 2 }", "power_param { power: 0.75 shift: 100 }"),
    "Proposal": proposal,
    "RMSNorm": lambda draw: axes_norm(draw, "rms_norm_param"),
    "RNN": recurrent,
    "ROIPooling": lambda draw: region_pooling(draw, position_sensitive=False),
    "ReLU": one_of("", "relu_param { negative_slope: 0.1 }"),
    "Quantize": each_element("quantize_param { scale: 0.02 zero_point: 128 }"),
    "Reduction": reduction,
    "Reorg": lambda draw: LayerCase(
        (draw.image(4 * draw.between(1, 64), step=2),), "reorg_param { stride: 2 }"
    ),
    "Reshape": each_element("reshape_param { shape { dim: [0, 0, -1, 1] } }"),
    "Reverse": one_of("", "reverse_param { axis: 3 }"),
    "SPP": lambda draw: LayerCase(
        (draw.image(step=4),), "spp_param { pyramid_height: 3 }", top_rank=2
    ),
    "Scale": lambda draw: gated(draw, "scale_param"),
    "ShuffleChannel": shuffle,
    "SigmoidCrossEntropyLoss": sigmoid_loss,
    "Slice": slices,
    "SmoothL1Loss": pair_loss,
    "SmoothL1LossOHEM": pair_loss,
    "Softmax": lambda draw: LayerCase((draw.scores(),)),
    "SoftmaxWithLoss": class_loss,
    "SoftmaxWithLossOHEM": class_loss,
    "Split": lambda draw: LayerCase((draw.image(),), tops=2),
    "Threshold": lambda draw: LayerCase((draw.image(),), differentiable=False),
    "Tile": enlarged(2, "tile_param { tiles: 2 }", "tile_param { axis: 3 tiles: 2 }"),
    "Upsample": enlarged(4, "upsample_param { scale: 2 }"),
    "Yolov3DetectionOutput": yolo_output,
}

# The types that have many kernels get this many times as many cases.
SHARES = {"Convolution": 8, "Deconvolution": 2, "InnerProduct": 2, "Pooling": 3}

_FILES = "it reads or writes files, which `input-pipeline` times"
_OBJECTS = "its time depends on annotated objects, which random numbers do not resemble"
LEFT_OUT = {
    **dict.fromkeys(("AnnotatedData", "Data", "HDF5Data", "HDF5Output", "ImageData"), _FILES),
    **dict.fromkeys(
        ("DenseImageData", "ImageLabelmapData", "ImageMaskData", "ImageSegData"), _FILES
    ),
    "WindowData": _FILES,
    "AutoCrop": "it is a Crop",
    "Yolov3": _OBJECTS,
    **dict.fromkeys(("BoxAnnotatorOHEM", "DetectionEvaluate", "MultiBoxLoss"), _OBJECTS),
    **dict.fromkeys(("Input", "MemoryData", "Parameter", "Silence"), "it computes nothing"),
    "DummyData": "it feeds the other cases",
    **dict.fromkeys(("ContinuationIndicator", "PriorBox"), "its top depends on shapes alone"),
    "Python": "it runs the user's code",
}
