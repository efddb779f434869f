"""Times inference on the CPU beside ONNX Runtime and OpenVINO, on one ONNX model for all three."""

import argparse
import functools
import importlib.util
import itertools
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import caffe

from .. import BenchmarkError
from ..case import steps_in_round
from ..peers.runner import Runner

Predict: TypeAlias = Callable[[NDArray[np.float32]], Any]
ROUNDS = 7
# Each side's threads spin for a while after a call, and would slow the next side down.
PAUSE_S = 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="an ONNX file, or an architecture of timm")
    add("--batch", nargs="+", type=int, default=[1])
    add("--tolerance", type=float, default=1e-3, help="of the peers' outputs, over the largest")


def export_timm(architecture: str, path: Path, batch: int) -> None:
    """With random weights."""
    import timm
    import torch

    model = timm.create_model(architecture).eval()
    images = torch.zeros(batch, *timm.data.resolve_model_data_config(model)["input_size"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (images,), path, dynamo=False, opset_version=20)


def onnx_runtime(path: Path, shape: tuple[int, ...]) -> Predict:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda images: session.run(None, {name: images})[0]


def openvino(path: Path, shape: tuple[int, ...]) -> Predict:
    from openvino import Core

    core = Core()
    model = core.read_model(path)
    model.reshape(list(shape))
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": len(os.sched_getaffinity(0)),
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda images: request.infer([images], share_inputs=True)[0]


PEERS = {"onnxruntime": onnx_runtime, "openvino": openvino}


def race(path: Path, batch: int, tolerance: float) -> dict[str, float]:
    """Each side's median ms, from rounds in turns."""
    from caffe.onnx import import_net

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        net = import_net(path).net
    shape = (batch, *list(net.blobs[net.inputs[0]].shape)[1:])
    images = np.random.default_rng(1).standard_normal(shape, np.float32)
    sides: dict[str, Predict] = {"doppio": net}
    sides |= {
        name: load(path, shape) for name, load in PEERS.items() if importlib.util.find_spec(name)
    }
    ours = np.asarray(net(images))
    runners = []
    for name, predict in sides.items():
        error = np.abs(predict(images) - ours).max() / np.abs(ours).max()
        if not error <= tolerance:
            raise BenchmarkError(f"{name}'s output differs by {error:.2g} of the largest value")
        runners.append(Runner(name, "", functools.partial(predict, images)))
    steps = steps_in_round(runners[0].mean_ms(2))
    times: dict[str, list[float]] = {name: [] for name in sides}
    for runner in runners * ROUNDS:
        time.sleep(PAUSE_S)
        runner.step()
        times[runner.name].append(runner.mean_ms(steps))
    return {name: statistics.median(each) for name, each in times.items()}


def run(args: argparse.Namespace) -> None:
    caffe.set_mode_cpu()
    for model, batch in itertools.product(args.models, args.batch):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(model)
            if path.suffix != ".onnx":
                export_timm(model, path := Path(folder, "net.onnx"), batch)
            times = race(path, batch, args.tolerance)
        ours, *theirs = times.values()
        listed = ", ".join(f"{name} {ms:.3g} ms" for name, ms in times.items())
        speedup = f"; speedup {min(theirs) / ours:.2f}" if theirs else ""
        print(f"{model}, batch {batch}: {listed}{speedup}", flush=True)
