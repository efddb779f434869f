"""The zoo's converted models beside timm's. On photographs, both download their weights."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from caffe import _image_files, _trained
from caffe._zoo import families, hub_models
from support import random, run

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

TIMM_NAMES = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}


@pytest.fixture
def photographs(pytestconfig):
    """Maps each file to a word of its class's name, which may be empty."""
    arguments = pytestconfig.getoption("photograph") or pytest.skip("needs --photograph")
    return dict(str(argument).partition("=")[::2] for argument in arguments)


def compare_gradients(model, net, theirs, run, pixels, images):
    """In the TEST phase, beside fp64. Those weights count that keep their tensors' names."""
    definition = model.definition.__class__(force_backward=True)
    definition.layer.extend(layer for layer in model.definition.layer if layer.name != "prob")
    ours = caffe.Net(definition, caffe.TEST)
    ours.share_with(net)
    (output,) = ours.outputs
    seed = random(*ours.forward(data=pixels)[output].shape)
    found = {"data": ours.backward(**{output: seed})["data"][:, ::-1]}
    for layer, blobs in ours.params.items():
        module = layer.removesuffix("_scale")
        if ours.layer_dict[layer].type != "BatchNorm":
            parts = zip(("weight", "bias"), blobs, strict=False)
            found |= {f"{module}.{part}": blob.diff for part, blob in parts}
            found[layer] = blobs[0].diff
    images = images.double().requires_grad_()
    theirs.double().zero_grad()
    run(images).backward(torch.from_numpy(seed).double())
    wanted = {"data": images.grad} | {name: x.grad for name, x in theirs.named_parameters()}
    theirs.float()
    errors = {}
    for name in found.keys() & wanted.keys() - {"pos_embed"}:
        expected = wanted[name].numpy()
        expected = (
            expected[:, ::-1] if expected.shape[1:2] == (3,) and "data" not in name else expected
        )
        difference = np.linalg.norm(found[name].ravel() - expected.ravel())
        errors[name] = difference / max(np.linalg.norm(expected), 1e-4)
    worst = max(errors, key=errors.get)
    print(f"{len(errors)} gradients, of which the worst is {worst}: {errors[worst]:.1e}")
    assert errors[worst] <= 1e-3


def compare_outputs(model, theirs, run, crop, to_input, photographs):
    """Both sides get their crop, and ours reads it through the data layer."""
    model.reader.transform_param.ClearField("resize_shorter")
    net = caffe.Net(model.deploy, caffe.TEST, weights=model.weights())
    scores = "features" if model.gives_features else net.bottom_names["prob"][0]
    for path in photographs:
        image = crop(Image.open(path).convert("RGB"))
        image.save("crop.png")
        images = to_input(image)[None]
        with torch.no_grad():
            expected = run(images).numpy()
        (pixels,) = _image_files.read_images([Path("crop.png")], model.reader)
        error = np.abs(net.forward([scores], data=pixels[None])[scores] - expected).max()
        print(f"{model.definition.name}, {Path(path).name}: {error:.1e}")
        assert error <= 1e-3
    compare_gradients(model, net, theirs, run, pixels[None], images)


def compare_logits(name, model, photographs):
    theirs = timm.create_model(name, pretrained=True).eval()
    whole = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    crop, to_input = type(whole)(whole.transforms[:2]), type(whole)(whole.transforms[2:])
    compare_outputs(model, theirs, theirs, crop, to_input, photographs)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "google/vit-base-patch16-224"])
def test_a_model_of_transformers_gives_its_outputs(name, photographs):
    transformers = pytest.importorskip("transformers")
    model = _trained.open_trained(name)
    kind = "AutoModel" if model.gives_features else "AutoModelForImageClassification"
    theirs = getattr(transformers, kind).from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name)

    def to_input(image):
        fields = {"do_resize": False, "do_center_crop": False, "return_tensors": "pt"}
        return processor(image, **fields).pixel_values[0]

    def run(images):
        return getattr(theirs(images), "pooler_output" if model.gives_features else "logits")

    compare_outputs(model, theirs, run, lambda x: x.resize((224, 224)), to_input, photographs)


@pytest.mark.parametrize("name", TIMM_NAMES)
def test_logits_are_timms(name, photographs):
    compare_logits(TIMM_NAMES[name], _trained.open_trained(name), photographs)


@pytest.mark.parametrize("name", TIMM_NAMES)
def test_whole_photographs_get_their_classes(name, photographs):
    lines = run("-m", "caffe", "classify", "--model", name, *photographs).stdout.splitlines()
    for word, line in zip(photographs.values(), lines, strict=True):
        assert word in line.split("\t")[2]


@pytest.mark.parametrize(
    "name",
    [
        "convnext_atto.d2_in1k",
        "efficientnet_b0.ra_in1k",
        "mobilenetv3_small_100.lamb_in1k",
        "swin_tiny_patch4_window7_224.ms_in1k",
        "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    ],
)
def test_a_model_by_its_name_gives_timms_logits(name, photographs):
    compare_logits(name, _trained.open_trained(f"timm/{name}"), photographs)


@pytest.mark.parametrize("name", list(filter(families.family_of, timm.list_models())))
def test_each_architecture_computes_what_timms_does(name, monkeypatch, tmp_path, pytestconfig):
    """With random weights, and statistics that are fitted to them."""
    with torch.device("meta"):
        size = sum(tensor.numel() for tensor in timm.create_model(name).parameters())
    if size > 30e6 and not pytestconfig.getoption("full_length"):
        pytest.skip("needs --full-length")
    monkeypatch.setenv("CAFFE_CACHE_DIR", str(tmp_path))
    torch.manual_seed(0)
    theirs, images = timm.create_model(name, num_classes=7), torch.randn(6, 3, 75, 90)
    if hasattr(theirs, "set_input_size"):
        images = torch.randn(2, *theirs.pretrained_cfg["input_size"])
    norms = [module for module in theirs.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            norm.momentum = 1
            norm.weight.uniform_(0.5, 1), norm.bias.normal_(0.5, 0.5)
            norm.bias[0] = 6  # Where ReLU6 and ReLU part.
        for key, tensor in theirs.named_parameters():
            if re.search("gamma|token|pos_embed|table|norm|qkv.bias", key):
                tensor += 0.3 * torch.randn_like(tensor)
        if norms:
            theirs(images)
        for norm in norms:
            norm.running_var += 1e-3  # A channel that is nearly constant would amplify rounding.
        timm.models._hub.save_for_hf(theirs, "files", safe_serialization=True)
        if hasattr(theirs, "pos_embed"):
            images = images[..., :112, :168]
            theirs.set_input_size((112, 168))
        expected = theirs.eval()(images).numpy()
    folder = hub_models.get(f"timm/{name}", Path("files"))
    net = caffe.Net(folder / "deploy.prototxt", caffe.TEST, weights=folder / "weights.caffemodel")
    net(images.flip(1))
    logits = net.blobs[net.bottom_names["prob"][0]].data
    assert np.abs(logits - expected).max() <= 1e-3 * expected.std(axis=0).max()
