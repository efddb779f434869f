"""Writes torchvision's nets as ONNX models, each with an input and PyTorch's scores for it.

python -m benchmarks.torch_to_onnx FOLDER
python -m benchmarks.onnx_import FOLDER

It needs no pycaffe, so another Python may run it.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision

MODELS = ["resnet18", "mobilenet_v2", "squeezenet1_1", "densenet121"]
FREE = {"input_names": ["data"], "dynamic_axes": {"data": {0: "batch"}}}
EXPORTERS: dict[str, dict[str, Any]] = {
    # BatchNorm stays a node of its own, and the batch size is fixed.
    "script11": {"dynamo": False, "opset_version": 11, "do_constant_folding": False},
    # BatchNorm is folded into the convolutions.
    "script17": {"dynamo": False, "opset_version": 17, **FREE},
    # The same, with the weights as external data. It needs onnxscript.
    "dynamo": {"dynamo": True, "dynamic_shapes": ({0: "batch"},), "verbose": False},
}


def random_model(name: str, size: int) -> Any:
    """With random biases and scales too, and with the BatchNorm statistics of some noise."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            module.weight.uniform_(0.5, 1)
        if isinstance(getattr(module, "bias", None), torch.Tensor):
            module.bias.uniform_(-0.1, 0.3)
    model(torch.randn(8, 3, size, size))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.1
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS, metavar="NAME")
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=list(EXPORTERS))
    parser.add_argument("--size", type=int, default=224, help="the images' side")
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for name in flags.models:
        model = random_model(name, flags.size)
        images = torch.randn(3, 3, flags.size, flags.size)
        scores = model(images)
        for exporter in flags.exporters:
            path = flags.folder / f"{name}-{exporter}.onnx"
            torch.onnx.export(model, (images[:2],), path, **EXPORTERS[exporter])
            np.savez(path.with_suffix(".npz"), images=images.numpy(), scores=scores.numpy())
            print(path, flush=True)


if __name__ == "__main__":
    main()
