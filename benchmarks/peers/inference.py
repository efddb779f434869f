"""ONNX Runtime and OpenCV's dnn as peers, for fp32 inference on the CPU."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

import caffe

from .. import BenchmarkError
from ..case import Case
from ..nets import IMAGES
from .runner import Runner


def _require_our_scores(case: Case, runner: str, predict: Callable[[], np.ndarray]) -> None:
    """A time counts only if the peer computes the same net."""
    net = case.load()
    ours = caffe.Net(case.prototxt, caffe.TEST, weights=case.weights)
    expected = ours.forward([net.prediction], None, None, **{IMAGES: net.noise()})[net.prediction]
    error = np.abs(predict().ravel() - expected.ravel()).max() / np.abs(expected).max()
    if not error < 1e-3:
        raise BenchmarkError(
            f"{runner}'s scores differ from Doppio's by {error:.2g} of the largest"
        )


def onnx_runtime(case: Case) -> Runner:
    """The net gets there through PyTorch's exporter."""
    import onnxruntime
    import torch

    from .torch_model import Model

    net, file = case.load(), str(Path(case.folder, "net.onnx"))
    model = Model(net, caffe.Net(case.prototxt, caffe.TEST, weights=case.weights)).eval()
    feed = {"images": net.noise()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        example = (torch.from_numpy(feed["images"]),)
        torch.onnx.export(model, example, file, input_names=list(feed), dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def predict() -> np.ndarray:
        return np.asarray(session.run(None, feed)[-1])

    _require_our_scores(case, "ONNX Runtime", predict)
    return Runner("ONNX Runtime", onnxruntime.__version__, predict)


def opencv(case: Case) -> Runner:
    import cv2

    net = case.load()
    model = cv2.dnn.readNetFromCaffe(str(case.prototxt), str(case.weights))
    images = net.noise()

    def predict() -> np.ndarray:
        model.setInput(images)
        return np.asarray(model.forward())

    _require_our_scores(case, "OpenCV", predict)
    return Runner("OpenCV", cv2.__version__, predict)
