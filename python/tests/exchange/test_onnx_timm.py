"""Imports architectures of timm that a seed draws, compares them with PyTorch, and trains them."""

import random
import warnings

import numpy as np
import pytest

import caffe
from onnx_support import losses

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

FAMILIES, LARGEST = 30, 30e6


def draw(seed):
    """One of each of some families, among those that are not too large for a CPU."""
    chance = random.Random(seed)
    for family in chance.sample(timm.list_modules(), len(timm.list_modules())):
        names = timm.list_models(module=family)
        for name in chance.sample(names, min(len(names), 6)):
            try:
                with torch.device("meta"):
                    model = timm.create_model(name)
            except (RuntimeError, NotImplementedError):  # It reads values while it is built.
                continue
            if sum(tensor.numel() for tensor in model.parameters()) <= LARGEST:
                yield name
                break


@torch.no_grad()
def random_model(name):
    """No scale is 0, which would hide its branch. The BatchNorms have the statistics of noise."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=10, exportable=True)
    for key, tensor in model.named_parameters():
        if "bias" not in key and tensor.abs().max() < 1e-3:
            tensor.uniform_(0.1, 0.3)
    images = torch.randn(4, *model.pretrained_cfg["input_size"])
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None
    model(images)
    for norm in norms:
        norm.momentum = 0.1
        norm.running_var += 1e-3  # A channel that is nearly constant would amplify rounding.
    return model.eval(), images


def check(name):
    model, images = random_model(name)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scores = model(images[:3]).numpy()
        free = {"input_names": ["data"], "dynamic_axes": {"data": {0: "batch"}}}
        options = {"dynamo": False, "do_constant_folding": False, **free}
        torch.onnx.export(model, (images[:2],), "net.onnx", **options)
        conversion = caffe.onnx.import_net("net.onnx")
    conversion.save_caffe("deploy.prototxt", "net.caffemodel")
    error = np.abs(conversion.net(images[:3]) - scores).max() / np.abs(scores).max()
    first, last = losses("deploy.prototxt", "net.caffemodel", batch=2, steps=4, rate=1e-5)
    print(f"{name}: {error:.1e} of the largest score; the loss goes from {first:.3f} to {last:.3f}")
    return error <= 1e-3 and last < first


def test_nine_in_ten_import_match_and_learn(pytestconfig):
    seed = pytestconfig.getoption("timm_seed")
    if seed is None:
        pytest.skip("needs --timm-seed")
    failed = []
    for name, _ in zip(draw(seed), range(FAMILIES), strict=False):
        try:
            passed = check(name)
        except (caffe.Error, torch.onnx.OnnxExporterError) as error:
            print(f"{name}: {error}")
            passed = False
        failed += [name] * (not passed)
    print(f"{FAMILIES - len(failed)} of {FAMILIES} pass")
    assert len(failed) <= FAMILIES // 10
