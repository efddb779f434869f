"""Imports the classifiers in a folder, compares their scores with PyTorch's, and trains them.

python -m benchmarks.onnx_import FOLDER

benchmarks.torch_to_onnx writes such a folder. Training learns one batch of noise by heart.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import caffe
import caffe.onnx

TOLERANCE = 1e-4
SOLVER = 'type: "Adam" base_lr: 0.0001 momentum: 0.9 lr_policy: "fixed" random_seed: 1'


def difference(prototxt: Path, weights: Path, recorded: Path) -> float:
    """Over the largest score."""
    net = caffe.Net(prototxt, caffe.TEST, weights=weights)
    with np.load(recorded) as arrays:
        images, scores = arrays["images"], arrays["scores"]
    net.blobs[net.inputs[0]].reshape(*images.shape)
    net.blobs[net.inputs[0]].data[...] = images
    return float(np.abs(net.forward()[net.outputs[0]] - scores).max() / np.abs(scores).max())


def losses(prototxt: Path, weights: Path, batch: int, steps: int) -> tuple[float, float]:
    """At the first step and at the last."""
    net = caffe.read_net(prototxt)
    images, scores = net.layer[0].top[0], net.layer[-1].top[0]
    net.layer[0].input_param.shape[0].dim[0] = batch
    net.layer.add(name="label", type="Input", top=["label"]).input_param.shape.add(dim=[batch])
    net.layer.add(name="loss", type="SoftmaxWithLoss", bottom=[scores, "label"], top=["loss"])
    solver = caffe.get_solver(SOLVER, net=net)
    solver.net.copy_from(weights)
    solver.net.set_lean()
    blobs = solver.net.blobs
    blobs[images].data[...] = np.random.default_rng(0).standard_normal(tuple(blobs[images].shape))
    blobs["label"].data[...] = np.arange(batch) % 10
    solver.step(1)
    first = blobs["loss"].data.item()
    solver.step(steps - 1)
    return first, blobs["loss"].data.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=20)
    flags = parser.parse_args()
    caffe.init_log(2, to_stderr=True)
    if flags.gpu:
        caffe.set_mode_gpu()
    passed = []
    print("verdict\tdifference\tfirst loss\tlast loss\tmodel")
    for path in sorted(flags.folder.glob("*.onnx")):
        try:
            with tempfile.TemporaryDirectory() as scratch:
                files = Path(scratch, "deploy.prototxt"), Path(scratch, "weights.caffemodel")
                caffe.onnx.import_net(path).save_caffe(*files)
                error = difference(*files, path.with_suffix(".npz"))
                first, last = losses(*files, flags.batch, flags.steps)
        except caffe.Error as failure:
            passed.append(False)
            print(f"FAIL\t\t\t\t{path.stem}: {failure}", flush=True)
            continue
        passed.append(error <= TOLERANCE and last < first / 2)
        verdict = "ok" if passed[-1] else "FAIL"
        print(f"{verdict}\t{error:.1e}\t{first:.3f}\t{last:.3f}\t{path.stem}", flush=True)
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    sys.exit(not passed or not all(passed))


if __name__ == "__main__":
    main()
