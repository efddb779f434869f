"""Six steps of each solver and each learning-rate policy, on a small residual net."""

from functools import partial
from pathlib import Path

import numpy as np

import caffe

from .nets import draw_weights, input_layer, layer, noise

FILTERS = "convolution_param { num_output: 2 kernel_size: 3 pad: 1 bias_term: false }"
SHARED = f'param {{ name: "filters" }} {FILTERS}'
CLASSIFIER = """param { lr_mult: 0.5 decay_mult: 3 } param { lr_mult: 2 decay_mult: 0 }
    inner_product_param { num_output: 3 }"""
NET = "".join(
    [
        input_layer("x", (4, 2, 4, 4)),
        input_layer("label", (4,)),
        input_layer("unused", (1,)),
        layer("silence", "Silence", ["unused"], []),
        layer("first", "Convolution", ["x"], ["a"], SHARED),
        layer("norm", "BatchNorm", ["a"], ["a"]),
        layer("scale", "Scale", ["a"], ["a"], "scale_param { bias_term: true }"),
        layer("relu", "ReLU", ["a"], ["a"]),
        layer("second", "Convolution", ["a"], ["b"], SHARED),
        layer("frozen", "Bias", ["b"], ["b"], "param { lr_mult: 0 }"),
        layer("sum", "Eltwise", ["a", "b"], ["c"]),
        layer("pool", "Pooling", ["c"], ["d"], "pooling_param { kernel_size: 2 stride: 2 }"),
        layer("fc", "InnerProduct", ["d"], ["scores"], CLASSIFIER),
        layer("loss", "SoftmaxWithLoss", ["scores", "label"], ["loss"]),
    ]
)
FIXED = 'lr_policy: "fixed"'
SETTINGS = {
    "SGD": f"{FIXED} momentum: 0.9",
    "Nesterov": f'{FIXED} type: "Nesterov" momentum: 0.8',
    "AdaGrad": f'{FIXED} type: "AdaGrad" delta: 1e-3',
    "RMSProp": f'{FIXED} type: "RMSProp" rms_decay: 0.9 delta: 1e-3',
    "AdaDelta": f'{FIXED} type: "AdaDelta" momentum: 0.9 delta: 1e-2',
    "Adam": f'{FIXED} type: "Adam" momentum: 0.8 momentum2: 0.95 delta: 1e-3',
    "L1": f'{FIXED} regularization_type: "L1"',
    "clipped": f"{FIXED} momentum: 0.5 clip_gradients: 0.5",
    "iter_size": f"{FIXED} momentum: 0.5 iter_size: 3 clip_gradients: 4",
    "step": 'lr_policy: "step" stepsize: 2 gamma: 0.5 momentum: 0.9',
    "multistep": 'lr_policy: "multistep" stepvalue: [1, 4] gamma: 0.3',
    "exp": 'lr_policy: "exp" gamma: 0.8',
    "inv": 'lr_policy: "inv" gamma: 0.3 power: 0.75',
    "poly": 'lr_policy: "poly" power: 2',
    "sigmoid": 'lr_policy: "sigmoid" gamma: -1 stepsize: 3',
}


def weights(net):
    return {
        f"{name}{index}": blob.data.copy()
        for name, blobs in net.params.items()
        for index, blob in enumerate(blobs)
    }


def train(settings):
    """Returns the last loss, and each blob's change, which its own size would hide."""
    Path("net.prototxt").write_text(NET)
    common = 'net: "net.prototxt" base_lr: 0.05 weight_decay: 0.02 max_iter: 8'
    Path("solver.prototxt").write_text(f"{common} {settings}")
    solver = caffe.get_solver("solver.prototxt")
    net = solver.net
    draw_weights(net)
    before = weights(net)
    for seed in (1, 2):
        net.blobs["x"].data[...] = noise((4, 2, 4, 4), seed)
        net.blobs["label"].data[...] = (np.arange(4) + seed) % 3
        solver.step(3)
    changes = {name: values - before[name] for name, values in weights(net).items()}
    return {"loss": net.blobs["loss"].data.copy(), **changes}


CASES = {f"solver-{name}": partial(train, text) for name, text in SETTINGS.items()}
