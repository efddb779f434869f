"""One layer at a time: its outputs, and the gradients of its bottoms and its parameters."""

from functools import partial

import numpy as np

import caffe

from .nets import draw_weights, input_layer, layer, load, noise


class Fixed:
    """A bottom that gets no gradient, such as labels."""

    def __init__(self, values):
        self.values = np.array(values)


X = 3 * noise((2, 4, 5, 6), 1)
SMALL, OTHER, THIRD = (3 * noise((2, 3, 2, 3), seed) for seed in (2, 3, 4))
POSITIVE = np.abs(SMALL) + 0.1
ROWS, OTHER_ROWS = 2 * noise((5, 4), 5), noise((5, 4), 6)
VOLUME = noise((1, 2, 4, 3, 5), 7)
PROBABILITIES = np.exp(ROWS) / np.exp(ROWS).sum(axis=1, keepdims=True)
LABELS = Fixed([3, 0, 1, 1, 2])
PIXEL_LABELS = Fixed(np.arange(12).reshape(2, 1, 2, 3) ** 2 // 5 % 3)
TARGETS = Fixed(np.arange(20).reshape(5, 4) % 3)
STEPS, CONTINUES = noise((4, 2, 3), 8), Fixed([[0, 0], [1, 1], [1, 0], [1, 1]])
STATE, OTHER_STATE = noise((1, 2, 3), 9), noise((1, 2, 3), 10)

CASES = {}


def loss_of(top, kind):
    """A random weighted sum, so that no two elements get the same gradient."""
    if kind == "Filter":  # Its tops' size is not known in advance.
        squares = "loss_weight: 1 reduction_param { operation: SUMSQ }"
        return layer(f"{top}_loss", "Reduction", [top], [f"{top}_loss"], squares)
    row, weigh = f"{top}_row", "loss_weight: 1 inner_product_param { num_output: 1 }"
    text = layer(row, "Reshape", [top], [row], "reshape_param { shape { dim: [1, -1] } }")
    return text + layer(f"{top}_loss", "InnerProduct", [row], [f"{top}_loss"], weigh)


def compute(kind, settings, bottoms, tops, phase, in_place):
    """Each bottom with a gradient is a copy of a Parameter layer's blob, whose diff is read."""
    xs = [f"x{index}" for index in range(len(bottoms))]
    ys = xs[:1] if in_place else [f"y{index}" for index in range(tops)]
    learned = {x: bottom for x, bottom in zip(xs, bottoms) if not isinstance(bottom, Fixed)}
    fixed = {x: bottom.values for x, bottom in zip(xs, bottoms) if x not in learned}
    text = "".join(input_layer(x, values.shape) for x, values in fixed.items())
    for x, values in learned.items():
        shape = f"parameter_param {{ shape {{ dim: {list(values.shape)} }} }}"
        text += layer(x, "Parameter", [], [f"{x}_source"], shape)
        text += layer(f"{x}_copy", "Power", [f"{x}_source"], [x])
    is_loss = kind.endswith("Loss")
    text += layer("it", kind, xs, ys, settings + " loss_weight: 0.7" * is_loss)
    if not is_loss and (learned or kind == "Embed"):
        text += "".join(loss_of(y, kind) for y in ys)

    net = load(text, phase)
    draw_weights(net)
    for x, values in learned.items():
        net.params[x][0].data[...] = values
    for x, values in fixed.items():
        net.blobs[x].data[...] = values
    net.forward()
    found = {y: net.blobs[y].data.copy() for y in ys}
    net.backward()
    found.update({f"{x}.diff": net.params[x][0].diff.copy() for x in learned})
    for index, blob in enumerate(net.params.get("it", [])):
        # BatchNorm's blobs are statistics, which the forward pass updates.
        found[f"param{index}"] = (blob.data if kind == "BatchNorm" else blob.diff).copy()
    return found


def add(kind, message, bottoms, tops=1, phase=caffe.TRAIN, in_place=False, **variants):
    """Adds a case for each variant: the text inside `message`, or the layer's own without one."""
    for name, text in (variants or {"default": ""}).items():
        settings = f"{message}_param {{ {text} }}" if message else text
        assert f"{kind}-{name}" not in CASES
        CASES[f"{kind}-{name}"] = partial(compute, kind, settings, bottoms, tops, phase, in_place)


# fmt: off
for kind in ("AbsVal", "BNLL", "ELU", "Exp", "PReLU", "ReLU", "Sigmoid", "TanH"):
    add(kind, None, [SMALL])
for kind in ("PReLU", "ReLU", "Sigmoid", "TanH", "Bias", "Scale", "BatchNorm"):
    add(kind, None, [SMALL], in_place=True, inplace="")
add("BNLL", None, [40 * SMALL], large="")
add("Dropout", "dropout", [SMALL], phase=caffe.TEST, test="dropout_ratio: 0.3")
add("ELU", "elu", [SMALL], alpha="alpha: 0.3")
add("Exp", "exp", [SMALL], base="base: 3 scale: 0.5 shift: -1")
add("Log", "log", [POSITIVE], default="", base="base: 10 scale: 2 shift: 0.5")
add("Power", "power", [SMALL], linear="scale: -2 shift: 1", square="power: 2 scale: 0.5 shift: 1",
    constant="power: 0")
add("Power", "power", [POSITIVE], root="power: 0.5", inverse="power: -1.5 scale: 2 shift: 1")
add("PReLU", "prelu", [SMALL], shared="channel_shared: true")
add("ReLU", "relu", [SMALL], leaky="negative_slope: 0.2")
add("Threshold", "threshold", [Fixed(SMALL)], default="", above="threshold: 0.8")

for kind in ("Convolution", "Deconvolution"):
    add(kind, "convolution", [X[:, :, :4, :5]],
        padded="num_output: 3 kernel_size: 3 pad: 1",
        pointwise="num_output: 3 kernel_size: 1 bias_term: false",
        strided="num_output: 2 kernel_size: 3 stride: 2 pad: 1",
        rectangular="num_output: 2 kernel_h: 2 kernel_w: 3 stride: [1, 2] pad_h: 1 pad_w: 0",
        dilated="num_output: 2 kernel_size: 2 dilation: [2, 3]",
        grouped="num_output: 6 kernel_size: 2 group: 2",
        depthwise="num_output: 4 kernel_size: 3 pad: 1 group: 4")
    add(kind, "convolution", [VOLUME],
        volume="num_output: 2 kernel_size: [2, 2, 3] stride: [2, 1, 1] pad: [0, 0, 1]",
        axis="num_output: 2 kernel_size: 2 axis: 2")
    add(kind, "convolution", [STEPS], line="num_output: 3 kernel_size: 2")
    add(kind, "convolution", [SMALL, OTHER], tops=2, two_bottoms="num_output: 2 kernel_size: 2")
add("Im2col", "convolution", [SMALL], padded="kernel_size: 3 pad: 1 stride: 2",
    dilated="kernel_size: [1, 2] dilation: 2")
add("InnerProduct", "inner_product", [SMALL], default="num_output: 5",
    transposed="num_output: 5 transpose: true", axis="num_output: 2 axis: -1 bias_term: false")
add("Embed", "embed", [Fixed([[0, 4, 4], [2, 1, 4]])], default="num_output: 3 input_dim: 5",
    no_bias="num_output: 2 input_dim: 6 bias_term: false")

POOLINGS = {
    "overhanging": "kernel_size: 2 stride: 2",
    "padded": "kernel_size: 3 stride: 2 pad: 1",
    "clipped": "kernel_size: 2 stride: 2 pad: 1",
    "rectangular": "kernel_h: 2 kernel_w: 4 stride_h: 1 stride_w: 3 pad_h: 0 pad_w: 2",
    "global": "global_pooling: true",
}
for pool in ("MAX", "AVE"):
    for name, text in POOLINGS.items():
        add("Pooling", "pooling", [X], **{f"{pool}_{name}": f"pool: {pool} {text}"})
    add("SPP", "spp", [X], **{pool: f"pool: {pool} pyramid_height: 2"})
add("Pooling", "pooling", [np.round(X)], tops=2, ties_and_mask="kernel_size: 3 stride: 2")

add("BatchNorm", "batch_norm", [SMALL], train="", stored="use_global_stats: true",
    settings="eps: 0.1 moving_average_fraction: 0.8")
add("BatchNorm", "batch_norm", [ROWS], rows="")
add("BatchNorm", "batch_norm", [SMALL], phase=caffe.TEST, test="")
add("LRN", "lrn", [X], default="", across="local_size: 3 alpha: 0.4 beta: 0.6 k: 2",
    within="norm_region: WITHIN_CHANNEL local_size: 3 alpha: 0.4 k: 2")
add("MVN", "mvn", [SMALL], default="", mean="normalize_variance: false",
    across="across_channels: true eps: 0.1")
add("Softmax", "softmax", [SMALL], default="", axis="axis: -1")
for kind in ("Bias", "Scale"):
    add(kind, kind.lower(), [SMALL], default="", scalar="num_axes: 0", rest="axis: 2 num_axes: -1")
    add(kind, kind.lower(), [SMALL, OTHER[:, :, 0, 0]], second_bottom="axis: 0")
add("Scale", "scale", [SMALL], bias="bias_term: true")
add("Eltwise", "eltwise", [SMALL, OTHER, THIRD], sum="", weighted="coeff: [1, -0.5, 2]",
    product="operation: PROD", quotient="operation: PROD stable_prod_grad: false",
    max="operation: MAX")
add("Eltwise", "eltwise", np.round([SMALL, OTHER, THIRD]), ties="operation: MAX")
add("Reduction", "reduction", [SMALL], sum="", absolute="operation: ASUM axis: 1",
    squares="operation: SUMSQ axis: 2 coeff: 0.5", mean="operation: MEAN axis: -1 coeff: -2")
add("ArgMax", "argmax", [Fixed(SMALL)], default="", values="top_k: 3 out_max_val: true",
    axis="axis: 1 top_k: 2", axis_values="axis: -1 out_max_val: true")

add("BatchReindex", None, [ROWS, Fixed([4, 0, 4, 2])])
add("Concat", "concat", [SMALL, OTHER[:, :2]], default="")
add("Concat", "concat", [SMALL, OTHER, THIRD], items="concat_dim: 0", last="axis: -1")
add("Crop", "crop", [X, Fixed(SMALL)], default="", offset="offset: 2",
    each="axis: 1 offset: [1, 0, 3]")
add("Filter", None, [ROWS, OTHER_ROWS, Fixed([1, 0, 0, 2, 1])], tops=2)
add("Flatten", "flatten", [SMALL], default="", middle="axis: 1 end_axis: -2")
add("Reshape", "reshape", [SMALL], inferred="shape { dim: [0, -1, 2] }",
    part="shape { dim: [2, 3] } axis: 1 num_axes: 2",
    new_axis="shape { dim: 1 } axis: -1 num_axes: 0")
add("Slice", "slice", [SMALL], tops=3, default="")
add("Slice", "slice", [X], tops=3, points="axis: -1 slice_point: [1, 4]")
add("Split", None, [SMALL], tops=3)
add("Tile", "tile", [SMALL], default="tiles: 2", axis="axis: 3 tiles: 3")

for kind, states in (("RNN", [STATE]), ("LSTM", [STATE, OTHER_STATE])):
    add(kind, "recurrent", [STEPS, CONTINUES], default="num_output: 3")
    add(kind, "recurrent", [STEPS, CONTINUES, ROWS[:2]], static="num_output: 2")
    add(kind, "recurrent", [STEPS, Fixed(np.ones((4, 2))), *map(Fixed, states)],
        tops=1 + len(states), exposed="num_output: 3 expose_hidden: true")
add("LSTMUnit", None, [STATE, noise((1, 2, 12), 11), Fixed([[0, 1]])], tops=2)

add("Accuracy", "accuracy", [Fixed(ROWS), LABELS], default="", top_k="top_k: 3")
add("Accuracy", "accuracy", [Fixed(SMALL), PIXEL_LABELS], ignored="ignore_label: 1")
add("Accuracy", "accuracy", [Fixed(SMALL), PIXEL_LABELS], tops=2, classes="")
add("ContrastiveLoss", "contrastive_loss", [ROWS, OTHER_ROWS, Fixed([1, 0, 0, 1, 0])],
    margin="margin: 3", legacy="margin: 7 legacy_version: true")
add("EuclideanLoss", None, [SMALL, OTHER])
add("HingeLoss", "hinge_loss", [ROWS, LABELS], L1="", L2="norm: L2")
add("InfogainLoss", "loss", [ROWS, LABELS, Fixed(PROBABILITIES[:4].reshape(1, 1, 4, 4))],
    default="", ignored="ignore_label: 1")
add("MultinomialLogisticLoss", None, [PROBABILITIES, LABELS])
modes = {mode: f"normalization: {mode}" for mode in ("FULL", "VALID", "BATCH_SIZE", "NONE")}
modes.update(ignored="", unnormalized="normalize: false")
ignoring = {name: f"ignore_label: 2 {text}" for name, text in modes.items()}
add("SigmoidCrossEntropyLoss", "loss", [ROWS, TARGETS], **ignoring)
add("SigmoidCrossEntropyLoss", None, [20 * ROWS, Fixed(PROBABILITIES)])
add("SoftmaxWithLoss", "loss", [SMALL, PIXEL_LABELS], **ignoring)
add("SoftmaxWithLoss", None, [ROWS, LABELS])
add("SoftmaxWithLoss", "softmax", [SMALL, PIXEL_LABELS], axis="axis: 3")
# fmt: on
