#!/usr/bin/env python3
"""Classifies images, and saves the N x classes scores as a .npy file."""

import argparse
import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import caffe
from caffe import _command_line
from caffe._files import write_whole


def read_images(source: Path, extension: str, color: bool) -> list[NDArray[Any]]:
    if source.suffix == ".npy":
        return list(np.load(source))
    files = sorted(source.glob(f"*.{extension}")) if source.is_dir() else [source]
    if not files:
        raise FileNotFoundError(f"{source} holds no .{extension} file; see --ext")
    return [caffe.io.load_image(file, color) for file in files]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("input_file", type=Path, help="an image, a folder (read in name order), or NHWC as .npy")
    add("output_file", help="the .npy file to write")
    _command_line.add_model_flags(parser)
    add("--center_only", action="store_true", help="score one crop, not the mean of ten")
    add(
        "--images_dim",
        type=_command_line.integers,
        default="256,256",
        help="height,width before cropping (default: 256,256)",
    )
    add("--ext", default="jpg", help="the extension of a folder's images (default: jpg)")
    flags = parser.parse_args()

    net = caffe.Classifier(image_dims=flags.images_dim, **_command_line.model_arguments(flags))
    color = net.blobs[net.inputs[0]].channels != 1
    images = read_images(flags.input_file.expanduser(), flags.ext, color)
    scores = io.BytesIO()
    np.save(scores, net.predict(images, oversample=not flags.center_only))
    write_whole(flags.output_file.removesuffix(".npy") + ".npy", scores.getvalue())
    _command_line.show(f"Classified {len(images)} images into {flags.output_file}")


if __name__ == "__main__":
    _command_line.run(main)
