"""Models by their names in timm, from small stand-ins for the published files."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import caffe
from support import BUILD, assert_close, random
from zoo_support import COLOURS, classified, command, refusal, write_image, write_photos

NAME = "timm/tiny.in1k"
CONFIG = {
    "architecture": "mobilenetv3_small_100",
    "num_classes": 2,
    "label_names": ["n1", "n2"],
    "label_descriptions": {"n1": "a\ncat"},
    "pretrained_cfg": {
        "input_size": [3, 8, 8],
        "crop_pct": 0.8,
        "mean": [0.2, 0.4, 0.6],
        "std": [0.1, 0.2, 0.4],
    },
}


def tensors():
    """A stem, one block with squeeze-and-excitation, and a head."""
    block = "blocks.0.0"
    shapes = {
        "conv_stem.weight": (4, 3, 1, 1),
        f"{block}.conv_dw.weight": (4, 1, 1, 1),
        f"{block}.conv_pw.weight": (5, 4, 1, 1),
    }
    biased = {f"{block}.se.conv_reduce": (2, 4, 1, 1), f"{block}.se.conv_expand": (4, 2, 1, 1)}
    for module, shape in (biased | {"conv_head": (6, 5, 1, 1), "classifier": (2, 6)}).items():
        shapes |= {f"{module}.weight": shape, f"{module}.bias": shape[:1]}
    for norm, width in (("bn1", 4), (f"{block}.bn1", 4), (f"{block}.bn2", 5)):
        shapes |= {
            f"{norm}.{p}": (width,) for p in ("weight", "bias", "running_mean", "running_var")
        }
    made = {name: random(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    return {name: 1 + x**2 if name.endswith("var") else x for name, x in made.items()}


def logits_by_numpy(rgb):
    t = tensors()

    def product(module, x):
        return x @ t[f"{module}.weight"].reshape(-1, x.shape[-1]).T + t.get(f"{module}.bias", 0)

    def norm(module, x):
        x = (x - t[f"{module}.running_mean"]) / np.sqrt(t[f"{module}.running_var"] + 1e-5)
        return x * t[f"{module}.weight"] + t[f"{module}.bias"]

    def gate(x):
        return np.clip(x / 6 + 0.5, 0, 1)

    x = norm("bn1", product("conv_stem", (rgb[::4, ::4] / 255 - [0.2, 0.4, 0.6]) / [0.1, 0.2, 0.4]))
    x = norm("blocks.0.0.bn1", x * gate(x) * t["blocks.0.0.conv_dw.weight"].ravel()).clip(0)
    squeezed = product("blocks.0.0.se.conv_reduce", x.mean(axis=(0, 1))).clip(0)
    x = x * gate(product("blocks.0.0.se.conv_expand", squeezed))
    x = norm("blocks.0.0.bn2", product("blocks.0.0.conv_pw", x)).mean(axis=(0, 1))
    x = product("conv_head", x)
    return product("classifier", x * gate(x))


def publish(config=CONFIG, weights=None):
    Path("files").mkdir(exist_ok=True)
    Path("files/config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    save_file(tensors() if weights is None else weights, "files/model.safetensors")


@pytest.fixture(autouse=True)
def offline(fresh_state, monkeypatch, tmp_path):
    monkeypatch.setenv("CAFFE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CAFFE_PROGRAM", str(BUILD / "tools/caffe"))

    def from_hub(repository, name):
        assert repository == NAME
        fetched.append(name)
        return Path("files", name)

    fetched = []
    monkeypatch.setattr("caffe._zoo.hub_models.from_hub", from_hub)
    publish()
    return fetched


def test_classify_follows_the_models_own_weights_preprocessing_and_labels(capfd):
    rgb = write_image("a.png", size=(10, 10))
    powers = np.exp(logits_by_numpy(rgb[1:9, 1:9]))
    rows = classified(capfd, "--model", NAME, "--top", 2, "a.png")
    scores = {name: probability for _, probability, name in rows}
    assert_close([scores["a cat"], scores["n2"]], powers / powers.sum(), 1e-3)


def test_it_is_fetched_again_only_if_the_cache_is_damaged(offline, capsys):
    for _ in range(2):
        command("zoo", "get", NAME)
    weights = Path(capsys.readouterr().out.splitlines()[0])
    assert offline == ["config.json", "model.safetensors"]
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1])
    command("zoo", "get", NAME)
    assert weights.read_bytes() == whole


def test_a_folder_serves_in_place_of_the_hub(offline):
    assert "holds no config.json" in refusal("zoo", "get", NAME, "--source", ".")
    command("zoo", "get", NAME, "--source", "files")
    command("export", "--model", NAME, "--output", "net.onnx")
    assert Path("net.onnx").is_file()
    assert not offline


def test_it_can_be_fine_tuned():
    write_photos()
    command("finetune", "--from", NAME, "--data", "photos", "--cpu", "--epochs", 1)
    net = caffe.Net("finetuned/deploy.prototxt", "finetuned/weights.caffemodel", caffe.TEST)
    assert net(random(1, 3, 8, 8)).shape == (1, len(COLOURS))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (CONFIG | {"architecture": "xcit_nano_12_p16_224"}, "is a xcit_nano.*`caffe import`"),
        (CONFIG | {"architecture": "tf_efficientnet_b0"}, "is a tf_efficientnet_b0"),
        (CONFIG | {"model_args": {"act_layer": "gelu"}}, "is an altered mobilenetv3"),
        (CONFIG | {"pretrained_cfg": {}}, "config.json: not a model of timm.*input_size"),
        ("<html>", "config.json: not a model of timm"),
    ],
)
def test_another_model_is_refused_before_its_weights_are_fetched(offline, config, message):
    publish(config)
    assert re.search(message, refusal("zoo", "get", NAME))
    assert offline == ["config.json"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"classifier.weight": random(2)}, "lack a tensor classifier.weight of 2 axes"),
        ({"blocks.0.0.aa.filt": random(2)}, "no layer for the tensor blocks.0.0.aa.filt"),
    ],
)
def test_weights_of_another_structure_are_refused(changes, message):
    publish(weights=tensors() | changes)
    assert message in refusal("zoo", "get", NAME)
    assert not list(Path("cache").rglob("*.caffemodel"))
