#!/usr/bin/env python3
"""Checks a build of `make SMALL=1`: its size, what it links to, its results and its errors."""

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import numpy.typing as npt

MAX_BYTES = 5_000_000
LEFT_OUT = re.compile(r"lib(opencv|jpeg|png|tiff|webp|exif|lmdb|leveldb|hdf5|mpi|python|cuda)\S*")
Floats = npt.NDArray[np.float32]

NET = """force_backward: true
layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 3 dim: 4 dim: 9 dim: 11 } } }
layer { name: "a" type: "Convolution" bottom: "x" top: "a" convolution_param {
        num_output: 6 group: 2 kernel_size: 3 pad: 1 stride: 2 dilation: 2 } }
layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
layer { name: "b" type: "Convolution" bottom: "a" top: "b"
        convolution_param { num_output: 6 kernel_size: 1 } }
layer { name: "sum" type: "Eltwise" bottom: "a" bottom: "b" top: "sum" }
layer { name: "up" type: "Deconvolution" bottom: "sum" top: "up"
        convolution_param { num_output: 2 group: 2 kernel_size: 3 stride: 2 } }
layer { name: "c" type: "InnerProduct" bottom: "up" top: "c" inner_product_param { num_output: 7 } }
layer { name: "d" type: "InnerProduct" bottom: "c" top: "d"
        inner_product_param { num_output: 5 transpose: true } }
"""
# Each layer's type and settings, and the option that its refusal has to name.
REFUSED = [
    ("Data", 'data_param { source: "db" backend: LMDB batch_size: 1 }', "USE_LMDB"),
    ("Data", 'data_param { source: "db" backend: LEVELDB batch_size: 1 }', "USE_LEVELDB"),
    ("HDF5Data", 'hdf5_data_param { source: "list" batch_size: 1 }', "USE_HDF5"),
    ("ImageData", 'image_data_param { source: "list" }', "USE_OPENCV"),
    ("WindowData", 'window_data_param { source: "list" batch_size: 1 }', "USE_OPENCV"),
]


class Tensor(ctypes.Structure):
    """c_api.h's caffe_tensor."""

    _fields_ = (
        ("values", ctypes.POINTER(ctypes.c_float)),
        ("capacity", ctypes.c_size_t),
        ("memory", ctypes.c_int),
        ("axes", ctypes.c_int),
        ("shape", ctypes.c_int * 32),
    )


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(f"The small build fails: {problem}")


def check_library(library: Path, scratch: Path) -> None:
    subprocess.run(["strip", "-o", scratch / "stripped", library], check=True)
    size = (scratch / "stripped").stat().st_size
    print(f"stripped library: {size:,} bytes")
    require(size < MAX_BYTES, f"that is not under {MAX_BYTES:,}")
    loaded = subprocess.check_output(["ldd", "-r", library], text=True, stderr=subprocess.STDOUT)
    require("undefined symbol" not in loaded, loaded)
    require(not LEFT_OUT.search(loaded), f"it loads what it should leave out:\n{loaded}")


def check_program(program: Path, scratch: Path) -> None:
    def run(*words: str, refusal: str = "") -> None:
        done = subprocess.run([program, *words], cwd=scratch, capture_output=True, text=True)
        as_meant = done.returncode == bool(refusal) and refusal in done.stderr
        require(as_meant, f"caffe {' '.join(words)}:\n{done.stdout}{done.stderr}")

    (scratch / "net").write_text(NET)
    run("verify", "--model", "net")
    print("its kernels agree with the reference, forward and backward")

    for kind, settings, option in REFUSED:
        layer = f'layer {{ name: "feed" type: "{kind}" top: "x" top: "y" {settings} }}'
        (scratch / "feed").write_text(layer)
        run("time", "--model", "feed", refusal=option)
    (scratch / "weights.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    run("test", "--model", "net", "--weights", "weights.h5", refusal="USE_HDF5")
    (scratch / "solver").write_text(
        'net: "net" lr_policy: "fixed" base_lr: 0 max_iter: 1 snapshot_format: HDF5'
    )
    run("train", "--solver", "solver", refusal="USE_HDF5")
    run("preview", "--model", "feed", refusal="USE_OPENCV")
    print("what it leaves out is refused, by the option's name")


def predict(library: ctypes.CDLL, weights: Path, values: Floats) -> dict[str, Floats]:
    """The outputs of a net with one input, through the C API."""
    library.caffe_last_error.restype = ctypes.c_char_p

    def call(function: str, *arguments: object) -> None:
        require(getattr(library, function)(*arguments) == 0, library.caffe_last_error())

    net = ctypes.c_void_p()
    model = weights.with_suffix(".prototxt")
    call("caffe_predictor_open", bytes(model), bytes(weights), None, ctypes.byref(net))
    source = Tensor(values.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), axes=values.ndim)
    source.shape[: values.ndim] = values.shape
    tensors = (Tensor * library.caffe_predictor_output_count(net))()
    one, count = ctypes.c_size_t(1), ctypes.c_size_t(len(tensors))
    call("caffe_predictor_run", net, ctypes.byref(source), one, tensors, count, None)
    results = {}
    for index, tensor in enumerate(tensors):
        name = ctypes.c_char_p()
        call("caffe_predictor_output", net, ctypes.c_size_t(index), ctypes.byref(name), None)
        shape = tuple(tensor.shape[: tensor.axes])
        results[(name.value or b"").decode()] = np.ctypeslib.as_array(tensor.values, shape)
    return results


def check_models(library: Path, folder: Path) -> None:
    files = sorted(folder.glob("*.caffemodel"))
    require(files, f"{folder} holds no .caffemodel")
    for weights in files:
        arrays = np.load(weights.with_suffix(".expected.npz"))
        values = np.ascontiguousarray(arrays["in:data"], np.float32)
        for name, result in predict(ctypes.CDLL(str(library)), weights, values).items():
            error = np.abs(result - arrays[f"out:{name}"]).max()
            print(f"{weights.name}, {name}: off by {error:.1e}")
            require(error < 1e-4, "that is too much")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument(
        "--models", type=Path, help="a folder of NAME.prototxt, .caffemodel and .expected.npz"
    )
    flags = parser.parse_args()
    library = (flags.build / "lib/libcaffe.so").resolve()
    with tempfile.TemporaryDirectory() as scratch:
        check_library(library, Path(scratch))
        check_program((flags.build / "tools/caffe").resolve(), Path(scratch))
    if flags.models:
        check_models(library, flags.models)


if __name__ == "__main__":
    main()
