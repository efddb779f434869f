#!/usr/bin/env python3
"""Trains an SSD from random weights to find garments in scenes composed from Fashion-MNIST.

The net is any prototxt that starts with AnnotatedData and ends in MultiBoxLoss, with 11 classes or
more. Only its database is replaced. The test net is made from it, and scores by VOC 2007's mAP.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import scenes
from google.protobuf import text_format

from caffe.proto import caffe_pb2

HERE = Path(__file__).resolve().parent
TEST_BATCH = 20

DETECTOR = """
layer {{ name: "scores" type: "Reshape" bottom: "{scores}" top: "scores_by_prior"
        reshape_param {{ shape {{ dim: 0 dim: -1 dim: {loss.num_classes} }} }} }}
layer {{ name: "probabilities" type: "{squash}" bottom: "scores_by_prior" top: "probabilities"
        {squash_param} }}
layer {{ name: "detection_out" type: "DetectionOutput" top: "detection_out"
        bottom: "{offsets}" bottom: "probabilities" bottom: "{priors}"
        detection_output_param {{
          num_classes: {loss.num_classes} share_location: {loss.share_location}
          code_type: {loss.code_type} variance_encoded_in_target: {loss.encode_variance_in_target}
          nms_param {{ nms_threshold: 0.45 top_k: 100 }} keep_top_k: 100 confidence_threshold: 0.01
        }} }}
layer {{ name: "detection_eval" type: "DetectionEvaluate" top: "detection_eval"
        bottom: "detection_out" bottom: "{objects}"
        detection_evaluate_param {{ num_classes: {classes} }} }}
"""

SOLVER = """\
train_net: "train.prototxt"
test_net: "test.prototxt"
test_iter: {test_batches}
test_interval: {interval}
test_initialization: false
eval_type: "detection"
ap_version: "11point"
type: "AdamW"
base_lr: {flags.base_lr}
momentum: 0.9
weight_decay: 0.05
lr_policy: "cosine"
warmup_iter: {warmup}
max_iter: {flags.iterations}
display: {interval}
average_loss: 50
random_seed: 1
snapshot_prefix: "ssd"
"""


def only(net: Any, layer_type: str) -> Any:
    found = [layer for layer in net.layer if layer.type == layer_type]
    if len(found) != 1:
        sys.exit(f"the net has {len(found)} {layer_type} layers for training; it needs one")
    return found[0]


def training_net(model: Path, database: str) -> Any:
    net = text_format.Parse(model.read_text(), caffe_pb2.NetParameter())
    for layer in list(net.layer):
        if any(rule.HasField("phase") and rule.phase == caffe_pb2.TEST for rule in layer.include):
            net.layer.remove(layer)
    source = only(net, "AnnotatedData").data_param
    source.source, source.backend = database, caffe_pb2.DataParameter.LMDB
    if only(net, "MultiBoxLoss").multibox_loss_param.num_classes <= scenes.CLASSES:
        sys.exit(f"{model} needs num_classes of {scenes.CLASSES + 1} or more")
    return net


def testing_net(trained: Any, database: str) -> Any:
    """The same layers, without chance in the data, and with detections in place of the loss."""
    net = caffe_pb2.NetParameter()
    net.CopyFrom(trained)
    data, loss = only(net, "AnnotatedData"), only(net, "MultiBoxLoss")
    data.data_param.source, data.data_param.batch_size = database, TEST_BATCH
    del data.include[:], data.annotated_data_param.batch_sampler[:]
    del data.transform_param.resize_param.interp_mode[:]
    for field in ("mirror", "distort_param", "expand_param"):
        data.transform_param.ClearField(field)
    logistic = loss.multibox_loss_param.conf_loss_type == caffe_pb2.MultiBoxLossParameter.LOGISTIC
    detector = DETECTOR.format(
        **dict(zip(("offsets", "scores", "priors", "objects"), loss.bottom, strict=True)),
        loss=loss.multibox_loss_param,
        squash="Sigmoid" if logistic else "Softmax",
        squash_param="" if logistic else "softmax_param { axis: 2 }",
        classes=scenes.CLASSES + 1,
    )
    net.layer.remove(loss)
    return text_format.Merge(detector, net)


def train(command: list[str], folder: Path, batch_size: int) -> float:
    """Runs `caffe train`, tells how it goes, and returns the last mAP."""
    score = 0.0
    with (
        (folder / "train.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as run,
    ):
        for line in run.stderr or ():
            log.write(line)
            if step := re.search(r"Iteration ([1-9]\d*) \((\S+) iter/s.*loss = (\S+)", line):
                speed = float(step[2]) * batch_size
                print(f"iteration {step[1]}: loss {float(step[3]):.3f}, {speed:.0f} images/s")
            elif test := re.search(r"detection_eval = (\S+)", line):
                score = float(test[1])
                print(f"mAP {score:.3f}", flush=True)
            elif re.match(r"[WEF]\d{4}", line):
                print(line, end="", file=sys.stderr)
    if run.returncode != 0:
        sys.exit(f"training failed; see {folder / 'train.log'}")
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=HERE / "small_ssd.prototxt")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=Path("data/ssd"), help="a folder")
    parser.add_argument("--tools", type=Path, default=HERE.parents[1] / "build/tools")
    parser.add_argument("--scenes", type=int, default=12000, help="to train on")
    parser.add_argument("--test_scenes", type=int, default=1000, help="of other garments")
    parser.add_argument("--iterations", type=int, default=8000)
    parser.add_argument("--tests", type=int, default=8, help="how often to take the mAP")
    parser.add_argument("--base_lr", type=float, default=0.004)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--gpu", action="store_true")
    flags = parser.parse_args()
    if min(flags.scenes, flags.iterations, flags.tests) < 1 or flags.test_scenes < TEST_BATCH:
        parser.error(f"counts must be at least 1, and --test_scenes at least {TEST_BATCH}")
    interval = max(flags.iterations // flags.tests, 1)
    flags.iterations -= flags.iterations % interval  # So that the last weights are tested.
    databases = {"train": f"train_{flags.scenes}_lmdb", "t10k": f"test_{flags.test_scenes}_lmdb"}

    try:
        net = training_net(flags.model, databases["train"])
        flags.output.mkdir(parents=True, exist_ok=True)
        for part, count in (("train", flags.scenes), ("t10k", flags.test_scenes)):
            if not (database := flags.output / databases[part]).exists():
                converter = flags.tools / "convert_annoset"
                scenes.write_database(flags.data, part, count, database, converter)
    except (OSError, subprocess.CalledProcessError, text_format.ParseError) as error:
        sys.exit(str(error))
    (flags.output / "train.prototxt").write_text(str(net))
    (flags.output / "test.prototxt").write_text(str(testing_net(net, databases["t10k"])))
    (flags.output / "solver.prototxt").write_text(
        SOLVER.format(
            flags=flags,
            test_batches=flags.test_scenes // TEST_BATCH,
            interval=interval,
            warmup=flags.iterations // 20,
        )
    )
    command = [str(flags.tools.resolve() / "caffe"), "train", "--solver=solver.prototxt"]
    command += [f"--precision={flags.precision}", *["--gpu=0"] * flags.gpu]
    score = train(command, flags.output, only(net, "AnnotatedData").data_param.batch_size)
    print(f"mAP on {flags.test_scenes // TEST_BATCH * TEST_BATCH} new scenes: {score:.3f}")


if __name__ == "__main__":
    main()
