"""A tiny training project in the working folder, with each kind of text file that users write."""

from pathlib import Path

import numpy as np

import caffe

IMAGES = ["a.ppm", "café.ppm", "my dog.ppm", "d.ppm"]
FEEDS = {
    "images": 'type: "ImageData" image_data_param { source: "images.txt" batch_size: 2 }',
    "hdf5": 'type: "HDF5Data" hdf5_data_param { source: "hdf5.txt" batch_size: 2 }',
    "windows": 'type: "WindowData" transform_param { crop_size: 4 } '
    'window_data_param { source: "windows.txt" batch_size: 4 }',
}
NET = """\
layer { name: "feed" top: "data" top: "label" FEED }
# réglé à la main
layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 3 weight_filler { type: "gaussian" std: 0.001 } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""
SOLVER = """\
net: "net.prototxt"
base_lr: 0.00001
lr_policy: "step"
stepsize: 2
gamma: 0.5
random_seed: 1
"""


def write_hdf5(name, labels, width=3):
    net = caffe.Net(
        f"""layer {{ name: "in" type: "Input" top: "x" top: "y" input_param {{
              shape {{ dim: {len(labels)} dim: {width} }} shape {{ dim: {len(labels)} }} }} }}
            layer {{ name: "out" type: "HDF5Output" bottom: "x" bottom: "y"
                     hdf5_output_param {{ file_name: "{name}" }} }}""",
        caffe.TEST,
    )
    net.forward(x=np.outer(np.add(labels, 1), range(width)), y=np.array(labels))


def create(feed="images"):
    for index, name in enumerate(IMAGES):
        Path(name).write_bytes(b"P6 8 8 255 " + np.random.default_rng(index).bytes(192))
    write_hdf5("one.h5", [0, 1])
    write_hdf5("données 2.h5", [2, 0])
    windows = "# {}\n{}\n3 8 8\n2\n1 0.9 0 0 5 5\n0 0.1 2 2 7 7\n"
    for name, text in {
        "images.txt": "".join(f"{name} {index % 3}\n" for index, name in enumerate(IMAGES)),
        "hdf5.txt": "one.h5\ndonnées 2.h5\n",
        "windows.txt": "".join(windows.format(*each) for each in enumerate(IMAGES)),
        "net.prototxt": NET.replace("FEED", FEEDS[feed]),
        "solver.prototxt": SOLVER,
    }.items():
        Path(name).write_text(text, encoding="utf-8")


def replace(name, old, new):
    text = Path(name).read_text(encoding="utf-8")
    assert old in text
    Path(name).write_text(text.replace(old, new), encoding="utf-8")


def trained_weights():
    solver = caffe.get_solver("solver.prototxt")
    solver.step(4)
    return solver.net.params["fc"][0].data.copy()
