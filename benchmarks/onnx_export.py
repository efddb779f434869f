"""Exports deploy nets with random weights, and compares ONNX Runtime's outputs with ours.

python -m benchmarks.onnx_export models/ more/deploy.prototxt
"""

import argparse
import dataclasses
import math
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import caffe
import caffe.onnx

TOLERANCE = 1e-4
# Types with one of these in their name are linear in their blobs.
LINEAR = ("Convolution", "Deconvolution", "InnerProduct")


def deploy_nets(paths: list[Path]) -> Iterator[Path]:
    """Files as they are, and from folders every prototxt that is fed by Input layers alone."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        for file in sorted(path.rglob("*.prototxt")):
            if "solver" not in file.name:
                sources = {layer.type for layer in caffe.read_net(file).layer if not layer.bottom}
                if sources == {"Input"}:
                    yield file


def noise(shapes: dict[str, tuple[int, ...]], seed: int) -> dict[str, np.ndarray]:
    """Each channel of each item has a mean of its own, which poolings do not average away."""
    normal = np.random.default_rng(seed).standard_normal
    return {
        name: normal(shape, np.float32) + normal(shape[:2] + (1,) * len(shape[2:]), np.float32)
        for name, shape in shapes.items()
    }


def draw_weights(net: caffe.Net) -> None:
    """Random weights, scaled layer by layer so that the signal neither dies nor explodes."""
    random = np.random.default_rng(0)
    shapes = {name: tuple(net.blobs[name].shape) for name in net.inputs}
    for name, values in noise(shapes, 0).items():
        net.blobs[name].data[...] = values
    for index, layer in enumerate(net.layers):
        blobs = [blob.data for blob in layer.blobs]
        for place, blob in enumerate(blobs):
            values = random.random(blob.shape, np.float32)
            if layer.type in ("BatchNorm", "BN", "Normalize", "PReLU", "Scale"):
                is_shift = place == 0 if layer.type == "BatchNorm" else place in (1, 2)
                blob[...] = (values - 0.5) / 2 if is_shift else (values + 1) / 2
            else:
                blob[...] = (2 * values - 1) * math.sqrt(3 * len(blob) / blob.size) / (place + 1)
        net._forward(index, index)
        if any(kind in layer.type for kind in LINEAR):
            top = net._blobs[net._top_ids(index)[0]].data
            if len(blobs) == 2 and top.ndim == 4 and top[0, 0].size >= 64:
                # With the whole mean left in, it drowns what sets images apart. With none, other
                # images than this one make the signal explode.
                means = top.mean(axis=(0, 2, 3)) / 2
                blobs[1] -= means
                top -= means[:, None, None]
            # Mostly positive, or a last ReLU over few outputs could leave nothing.
            gain = math.copysign(1, top.mean()) / np.sqrt(np.mean(np.square(top)))
            for array in (top, *blobs):
                array *= gain


def with_batch_of_one(path: Path) -> caffe.Net:
    """Or with its own, if it takes no other."""
    net = caffe.Net(path, caffe.TEST)
    for name in net.inputs:
        net.blobs[name].reshape(1, *net.blobs[name].shape[1:])
    try:
        net.reshape()
    except caffe.NetError:
        return caffe.Net(path, caffe.TEST)
    return net


@dataclasses.dataclass
class Result:
    """The worst over all outputs.

    Attributes:
        absolute: The difference between ONNX Runtime and us.
        relative: That, over the output's largest value.
        response: Likewise, how much another input changes the output. If that were little, the
            agreement would say nothing of the first layers.
    """

    batches: list[int | None]
    absolute: float = 0
    relative: float = 0
    response: float = math.inf

    def passes(self) -> bool:
        return max(self.absolute, self.relative) <= TOLERANCE < self.response / 10

    def __str__(self) -> str:
        figures = (f"{each:.1e}" for each in (self.absolute, self.relative, self.response))
        return "\t".join([*figures, ",".join(str(size or "fixed") for size in self.batches)])


def compare(path: Path, batches: list[int]) -> Result:
    net = with_batch_of_one(path)
    draw_weights(net)
    # Probabilities are small and hide errors, so the scores before a Softmax are compared too.
    last = caffe.read_net(path).layer[-1]
    outputs = [*net.outputs, *(last.bottom if last.type == "Softmax" else ())]
    with warnings.catch_warnings(record=True) as fixed:
        conversion = caffe.onnx.export_net(path, net, outputs=outputs)
    result = Result([None] if fixed else list(batches))
    for batch in result.batches:
        ours, theirs = conversion.run_both(noise(conversion.input_shapes(batch), 1))
        for name, values in ours.items():
            largest = float(np.abs(values).max())
            difference = (
                np.abs(values - theirs[name]) if values.shape == theirs[name].shape else None
            )
            if difference is None or not np.isfinite(difference).all() or not largest:
                raise caffe.Error(f'"{name}" is 0, not finite, or of another shape')
            earlier = np.resize(net.blobs[name].data, values.shape)
            result.absolute = max(result.absolute, float(difference.max()))
            result.relative = max(result.relative, float(difference.max()) / largest)
            result.response = min(result.response, float(np.abs(values - earlier).max()) / largest)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+", help="deploy nets, and folders of them")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 2], metavar="N")
    flags = parser.parse_args()
    caffe.init_log(2, to_stderr=True)
    passed = []
    print("verdict\tabsolute\trelative\tresponse\tbatches\tnet")
    for path in deploy_nets(flags.paths):
        try:
            result = compare(path, flags.batches)
        except caffe.Error as error:
            passed.append(False)
            print(f"FAIL\t\t\t\t\t{path}: {error}", flush=True)
            continue
        passed.append(result.passes())
        print("ok" if passed[-1] else "FAIL", result, path, sep="\t", flush=True)
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    sys.exit(not passed or not all(passed))


if __name__ == "__main__":
    main()
