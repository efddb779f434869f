"""Imports torchvision's classifiers, compares their scores with PyTorch's, and trains them."""

import numpy as np
import pytest

import caffe
from onnx_support import losses

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

SIZE = 64
MODELS = ["resnet18", "mobilenet_v2", "squeezenet1_1", "densenet121"]
FREE = {"input_names": ["data"], "dynamic_axes": {"data": {0: "batch"}}}
EXPORTERS = {
    # BatchNorm stays a node of its own, and the batch size is fixed.
    "script11": {"dynamo": False, "opset_version": 11, "do_constant_folding": False},
    # BatchNorm is folded into the convolutions.
    "script17": {"dynamo": False, "opset_version": 17, **FREE},
    # The same, with the weights as external data. It needs onnxscript.
    "dynamo": {"dynamo": True, "dynamic_shapes": ({0: "batch"},), "verbose": False},
}


@torch.no_grad()
def random_model(name):
    """With random biases and scales too, and with the BatchNorm statistics of some noise."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            module.weight.uniform_(0.5, 1)
        if isinstance(getattr(module, "bias", None), torch.Tensor):
            module.bias.uniform_(-0.1, 0.3)
    model(torch.randn(8, 3, SIZE, SIZE))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.1
    return model.eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", MODELS)
def test_an_imported_net_gives_pytorchs_scores_and_learns(device, name, exporter):
    if EXPORTERS[exporter]["dynamo"]:
        pytest.importorskip("onnxscript")
    model, images = random_model(name), torch.randn(3, 3, SIZE, SIZE)
    with torch.no_grad():
        scores = model(images).numpy()
        # The exporter sees another batch size than the one that is compared.
        torch.onnx.export(model, (images[:2],), "net.onnx", **EXPORTERS[exporter])
    caffe.onnx.import_net("net.onnx").save_caffe("deploy.prototxt", "net.caffemodel")

    net = caffe.Net("deploy.prototxt", caffe.TEST, weights="net.caffemodel")
    net.blobs[net.inputs[0]].reshape(*images.shape)
    net.blobs[net.inputs[0]].data[...] = images.numpy()
    error = np.abs(net.forward()[net.outputs[0]] - scores).max() / np.abs(scores).max()
    first, last = losses("deploy.prototxt", "net.caffemodel")
    print(f"{error:.1e} of the largest score; the loss goes from {first:.3f} to {last:.3f}")
    assert error <= 1e-4
    assert last < first / 2
