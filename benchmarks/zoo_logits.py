"""Holds the zoo's converted ResNets against timm, and fails if one is wrong.

Logits are compared on timm's own crops, which go through our data layer. Labels are those that
`caffe classify` gives the whole photographs.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import caffe
from caffe import _image_files, _trained

TIMM_NAMES = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
TOLERANCE = 1e-3


def logit_errors(name: str, photographs: list[str], python: str) -> list[float]:
    """The largest difference for each photograph."""
    model = _trained.open_trained(name)
    model.reader.transform_param.ClearField("resize_shorter")
    net = caffe.Net(model.deploy, caffe.TEST, weights=model.weights())
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).with_name("timm_reference.py")
        subprocess.run([python, script, TIMM_NAMES[name], folder, *photographs], check=True)
        crops = [Path(folder, f"{index}.png") for index in range(len(photographs))]
        for crop, image in zip(crops, _image_files.read_images(crops, model.reader), strict=True):
            if isinstance(image, caffe.Error):
                raise image
            ours = net.forward(["fc"], data=image[None])["fc"][0]
            errors.append(float(np.abs(ours - np.load(crop.with_suffix(".npy"))).max()))
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photographs", nargs="+", metavar="FILE[=WORD]", help="WORD must be in the class's name")
    add("--python", default=sys.executable, help="one that has timm (default: this one)")
    flags = parser.parse_args()
    caffe.init_log(1, to_stderr=True)
    cases = [argument.partition("=") for argument in flags.photographs]
    paths = [path for path, _, _ in cases]
    failed = False
    for name in TIMM_NAMES:
        command = [sys.executable, "-m", "caffe", "classify", "--model", name, *paths]
        lines = subprocess.check_output(command, text=True).splitlines()
        errors = logit_errors(name, paths, flags.python)
        for (path, _, word), line, error in zip(cases, lines, errors, strict=True):
            _, probability, label = line.split("\t")
            right = error <= TOLERANCE and word in label
            failed |= not right
            verdict = "ok" if right else "WRONG"
            print(f"{verdict:5} {name} {Path(path).name:20} {error:.1e}  {probability} {label}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
