"""The zoo's converted ResNets beside timm's, on photographs. Both download their weights."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from caffe import _image_files, _trained
from support import run

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

TIMM_NAMES = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}


@pytest.fixture
def photographs(pytestconfig):
    """Maps each file to a word of its class's name, which may be empty."""
    arguments = pytestconfig.getoption("photograph") or pytest.skip("needs --photograph")
    return dict(str(argument).partition("=")[::2] for argument in arguments)


@pytest.mark.parametrize("name", TIMM_NAMES)
def test_logits_are_timms(name, photographs):
    """Both sides get timm's crop, and ours reads it through the data layer."""
    theirs = timm.create_model(TIMM_NAMES[name], pretrained=True).eval()
    settings = timm.data.resolve_model_data_config(theirs)
    resize, crop, *to_input = timm.data.create_transform(**settings).transforms
    model = _trained.open_trained(name)
    model.reader.transform_param.ClearField("resize_shorter")
    net = caffe.Net(model.deploy, caffe.TEST, weights=model.weights())
    for path in photographs:
        image = crop(resize(Image.open(path).convert("RGB")))
        image.save("crop.png")
        for step in to_input:
            image = step(image)
        with torch.no_grad():
            expected = theirs(image[None]).numpy()
        (pixels,) = _image_files.read_images([Path("crop.png")], model.reader)
        error = np.abs(net.forward(["fc"], data=pixels[None])["fc"] - expected).max()
        print(f"{name}, {Path(path).name}: {error:.1e}")
        assert error <= 1e-3


@pytest.mark.parametrize("name", TIMM_NAMES)
def test_whole_photographs_get_their_classes(name, photographs):
    lines = run("-m", "caffe", "classify", "--model", name, *photographs).stdout.splitlines()
    for word, line in zip(photographs.values(), lines, strict=True):
        assert word in line.split("\t")[2]
