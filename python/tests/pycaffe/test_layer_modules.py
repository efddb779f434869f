"""A model file runs no code but the Python layers that the user has provided."""

import sys
from pathlib import Path

import pytest

import caffe
from support import BUILD, MLP, mlp, run
from zoo_support import DEPLOY, write_model, write_photos

LAYER = "import caffe\nclass Own(caffe.Layer):\n    pass\n"
TELLTALE = "open('ran', 'w').close()\n"


@pytest.fixture
def provide(monkeypatch, tmp_path):
    """Writes a module into a folder on the path."""
    before = set(sys.modules)

    def write(folder, name, text):
        path = tmp_path / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        monkeypatch.syspath_prepend(tmp_path / folder)

    monkeypatch.delenv("CAFFE_PYTHON_LAYERS", raising=False)
    yield write
    for name in set(sys.modules) - before:
        if name.partition(".")[0] in ("mine", "code", "tool", "kit"):
            del sys.modules[name]


def net_text(module, name="Own"):
    settings = f'module: "{module}" layer: "{name}" param_str: "touch ran"'
    return f'layer {{ name: "own" type: "Python" python_param {{ {settings} }} }}'


def build(module, name="Own"):
    return caffe.Net(net_text(module, name), caffe.TEST).layers[0]


@pytest.mark.parametrize(
    ("module", "name", "words"),
    [
        ("os", "system", "part of Python"),
        ("subprocess", "Popen", "part of Python"),
        ("builtins", "eval", "part of Python"),
        ("this", "s", "part of Python"),
        ("unittest.__main__", "main", "it is a program"),
        ("numpy.f2py", "main", "never imports caffe"),
        ("..up", "Own", "not the full name"),
    ],
)
def test_module_that_is_no_layer_is_not_imported(provide, module, name, words):
    before = module in sys.modules
    with pytest.raises(caffe.NetError, match=f'"{module}" is not allowed.*{words}'):
        build(module, name)
    assert (module in sys.modules) == before


def test_installed_package_is_imported_only_if_it_uses_caffe(provide):
    provide("site-packages", "tool/__init__.py", TELLTALE)
    provide("site-packages", "kit/__init__.py", "from .layers import *")
    provide("site-packages", "kit/layers.py", LAYER.replace("import caffe", "import os, caffe"))
    with pytest.raises(caffe.NetError, match="never imports caffe"):
        build("tool.anything")
    assert not Path("ran").exists()
    assert type(build("kit")).__module__ == "kit.layers"


def test_own_module_may_have_the_name_of_one_of_python(provide, monkeypatch):
    monkeypatch.delitem(sys.modules, "code", raising=False)
    provide("project", "code.py", LAYER)
    assert type(build("code")).__name__ == "Own"


def test_layer_of_the_running_script():
    script = f"{LAYER}print(caffe.Net({net_text('__main__')!r}, caffe.TEST).layers[0].param_str)"
    assert run("-c", script).stdout == "touch ran\n"


@pytest.mark.parametrize("setting", ["", "min,other"])
def test_setting_allows_only_what_it_lists(provide, monkeypatch, setting):
    provide("project", "mine/layers.py", TELLTALE + LAYER)
    monkeypatch.setenv("CAFFE_PYTHON_LAYERS", setting)
    with pytest.raises(caffe.NetError, match="CAFFE_PYTHON_LAYERS is"):
        build("mine.layers")
    assert not Path("ran").exists()
    monkeypatch.setenv("CAFFE_PYTHON_LAYERS", "other, mine")
    assert type(build("mine.layers")).__name__ == "Own"


def test_tool_does_not_look_beside_the_model():
    Path("mine.py").write_text(TELLTALE + LAYER)
    Path("net.prototxt").write_text(net_text("mine"))
    log = run(BUILD / "tools" / "caffe", "time", "--model=net.prototxt", status=1).stderr
    assert "No module named 'mine'" in log and not Path("ran").exists()


def test_weights_bring_no_layers(provide):
    provide("project", "mine.py", TELLTALE + LAYER)
    mlp().save("weights")
    with open("weights", "ab") as weights:
        weights.write(caffe.read_net(net_text("mine")).SerializeToString())
    assert len(caffe.Net(MLP, caffe.TEST, weights="weights").layers) == 4
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "words",
    [
        "classify --model=. --transform=caffe a.png",
        "finetune --from=. --transform=caffe --data=photos --cpu",
        "summary --model=deploy.prototxt",
        "export --model=deploy.prototxt --output=net.onnx",
    ],
)
def test_an_empty_entry_of_the_path_is_not_the_working_folder(words):
    write_model(".")
    write_photos()
    shipped = net_text("mine").replace("python_param", 'bottom: "conv" top: "conv" python_param')
    Path("deploy.prototxt").write_text(
        DEPLOY.replace('layer { name: "pool"', shipped + 'layer { name: "pool"')
    )
    for module in ("mine", "numpy", "sitecustomize", "argparse"):
        Path(f"{module}.py").write_text(TELLTALE)
    log = run(BUILD / "tools" / "caffe", *words.split(), status=1, path=[""]).stderr
    assert ("No module named 'mine'" in log or '"own" (Python)' in log) and not Path("ran").exists()


def test_the_phase_of_a_layer_is_a_number_that_prints_as_its_name(provide):
    provide("project", "mine.py", LAYER)
    phase = build("mine").phase
    assert (phase, str(phase), f"{phase}") == (caffe.TEST, "TEST", "TEST")
