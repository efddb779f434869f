"""A sample keeps its label: across a solver's nets, across data layers, and in a float."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import caffe
from support import BUILD, run


def save_classes(root, *names):
    for name in names:
        Path(root, name).mkdir(parents=True)
        Image.new("L", (2, 2)).save(Path(root, name, "a.png"))


def folder_layer(source, batch, phase=None, options=""):
    rule = f"include {{ phase: {phase} }}" if phase else ""
    return f"""layer {{ name: "feed" type: "ImageData" top: "data" top: "label" {rule}
        image_data_param {{ source: "{source}" batch_size: {batch} {options} }} }}\n"""


def solver_of(train, test=None, seed=3):
    tests = f"test_net_param {{ {test} }} test_iter: 1 test_interval: 1" if test else ""
    Path("solver").write_text(
        f'train_net_param {{ {train} }} {tests} base_lr: 0 lr_policy: "fixed" max_iter: 1 '
        f"random_seed: {seed} solver_mode: CPU"
    )
    return caffe.get_solver("solver")


@pytest.mark.parametrize("options", ["", "cache: true"])
def test_classes_are_matched_by_name(options):
    save_classes("train", "ant", "bee", "cow", "__MACOSX", "@eaDir", ".ipynb_checkpoints")
    save_classes("val", "bee", "cow", "cow/@eaDir", "$RECYCLE.BIN")
    Path("val/an empty folder").mkdir()
    solver = solver_of(folder_layer("train", 4), folder_layer("val", 3, options=options))
    assert solver.net.forward()["label"].tolist() == [0, 1, 2, 0]
    assert solver.test_nets[0].forward()["label"].tolist() == [1, 2, 1]
    alone = folder_layer("train", 4, "TRAIN") + folder_layer("val", 3, "TEST", options)
    assert caffe.Net(alone, caffe.TEST).forward()["label"].tolist() == [1, 2, 1]


def test_labels_are_not_guessed_without_the_training_folder():
    judge = """layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                       inner_product_param { num_output: 3 } }
        layer { name: "right" type: "Accuracy" bottom: "fc" bottom: "label" top: "right" }"""
    text = folder_layer("train", 4, "TRAIN") + folder_layer("val", 3, "TEST") + judge
    save_classes("val", "bee", "cow")
    with pytest.raises(caffe.Error, match=r"scores 3 classes.* 2 folders, and train, which"):
        caffe.Net(text, caffe.TEST)
    save_classes("val", "ant")
    assert caffe.Net(text, caffe.TEST).forward(blobs=["label"])["label"].tolist() == [0, 1, 2]


def test_a_class_that_training_lacks_never_takes_the_label_of_another():
    save_classes("train", "ant", "cow")
    save_classes("val", "ant", "bee")
    with pytest.raises(caffe.Error, match='val has the class "bee"'):
        solver_of(folder_layer("train", 2), folder_layer("val", 2))
    save_classes("strangers", "eel", "fox")
    solver = solver_of(folder_layer("train", 2), folder_layer("strangers", 2))
    assert solver.test_nets[0].forward()["label"].tolist() == [2, 3]


def test_a_new_database_removes_the_draft_of_a_killed_one():
    save_classes(".db.7-0.tmp", "part")
    save_classes("images", "ant")
    Path("list").write_text("images/ant/a.png 0\n")
    run(BUILD / "tools/convert_imageset", "./", "list", "db")
    assert sorted(path.name for path in Path().iterdir()) == ["db", "images", "list"]


def feed(name, source="list", options="shuffle: true", transform="crop_size: 4 mirror: true"):
    for number in range(4):
        Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8) + 64 * number).save(
            f"{number}.png"
        )
    Path(source).write_text("".join(f"{number}.png {number}\n" for number in range(4)))
    return f"""layer {{ name: "{name}" type: "ImageData" top: "{name}" top: "{name}_label"
        transform_param {{ {transform} }}
        image_data_param {{ source: "{source}" batch_size: 8 is_color: false {options} }} }}\n"""


def layer(kind, bottoms, top, settings=""):
    inputs = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
    return f'layer {{ name: "{top}" type: "{kind}" {inputs} top: "{top}" {settings} }}\n'


def dense(bottom, top, weights=""):
    shared = f'param {{ name: "{weights}" }}' if weights else ""
    settings = "inner_product_param { num_output: 2 bias_term: false }"
    return layer("InnerProduct", bottom, top, f"{shared} {settings}")


REGRESSION = layer("Scale", "a", "p") + layer("EuclideanLoss", "p b", "loss")
CONTRAST = layer("ContrastiveLoss", "p q a_label", "loss")
HEADS = {
    "target": (REGRESSION, "list", True),
    "scaled target": (
        layer("Scale", "a", "p")
        + layer("Scale", "b", "q", "param { lr_mult: 0 }")
        + layer("EuclideanLoss", "p q", "loss"),
        "list",
        True,
    ),
    "colour and depth": (layer("Concat", "a b", "p") + dense("p", "q"), "other", True),
    "two streams": (
        dense("a", "p")
        + dense("b", "q")
        + layer("Concat", "p q", "r")
        + layer("SoftmaxWithLoss", "r a_label", "loss"),
        "other",
        True,
    ),
    "siamese": (dense("a", "p", "w") + dense("b", "q", "w") + CONTRAST, "other", False),
    "siamese, unshared": (dense("a", "p") + dense("b", "q") + CONTRAST, "list", False),
    "siamese, classified": (
        dense("a", "p", "w")
        + dense("b", "q", "w")
        + layer("Concat", "p q", "r")
        + layer("SoftmaxWithLoss", "r a_label", "loss"),
        "list",
        False,
    ),
    "one longer batch": (
        layer("Concat", "a b", "p", "concat_param { axis: 0 }") + dense("p", "q"),
        "other",
        False,
    ),
    "unconnected": ("", "list", False),
}


@pytest.mark.parametrize("in_solver", [False, True])
@pytest.mark.parametrize("name", HEADS)
def test_layers_are_in_step_if_they_feed_the_same_samples(name, in_solver):
    head, source, paired = HEADS[name]
    options = "shuffle: true rand_skip: 4"
    text = feed("a", "list", options) + feed("b", source, options) + head
    net = solver_of(text).net if in_solver else caffe.Net(text, caffe.TRAIN)
    for _ in range(3):
        net.forward()
        assert np.array_equal(net.blobs["a"].data, net.blobs["b"].data) == paired
        assert len(np.unique(net.blobs["a"].data[:, 0, 0, 0])) > 4


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"options": ""}, "only one has `shuffle: true`"),
        ({"options": "shuffle: true skip_corrupt: true"}, "skip_corrupt"),
        ({"transform": "crop_size: 4"}, "only one has `mirror: true`"),
    ],
)
def test_settings_that_would_part_an_image_from_its_target_are_refused(settings, words):
    with pytest.raises(caffe.Error, match=f'"a" and "b".*{words}'):
        caffe.Net(feed("a") + feed("b", **settings) + REGRESSION, caffe.TRAIN)


def hdf5_layer(**datasets):
    name = next(iter(datasets))
    with h5py.File(f"{name}.h5", "w") as file:
        file.update(datasets)
    Path(f"{name}.txt").write_text(f"{name}.h5\n")
    tops = " ".join(f'top: "{top}"' for top in datasets)
    return f"""layer {{ name: "{name}" type: "HDF5Data" {tops}
        hdf5_data_param {{ source: "{name}.txt" batch_size: 8 shuffle: true }} }}\n"""


def test_hdf5_layers_shuffle_alike_but_not_like_others():
    rows = np.arange(64, dtype=np.float32).reshape(4, 1, 4, 4)
    net = solver_of(hdf5_layer(a=rows) + hdf5_layer(b=rows) + REGRESSION).net
    assert [net.forward()["loss"].item() for _ in range(3)] == [0, 0, 0]
    with pytest.raises(caffe.Error, match="HDF5Data shuffles file by file"):
        caffe.Net(feed("a") + hdf5_layer(b=rows) + REGRESSION, caffe.TRAIN)


def image_layer(label, options=""):
    Image.new("L", (2, 2)).save("a.png")
    Path("list").write_text(f"a.png {label}\n")
    return folder_layer("list", 1, options=options)


def database_layer(label, kind="Data"):
    image_layer(label)
    if kind == "Data":
        run(BUILD / "tools/convert_imageset", "./", "list", "db")
    else:
        Path("a.txt").write_text(f"{label} 0 0 1 1\n")
        Path("list").write_text("a.png a.txt\n")
        flags = ["--anno_type=detection", "--label_type=txt"]
        run(BUILD / "tools/convert_annoset", *flags, "./", "list", "db")
    return f"""layer {{ name: "feed" type: "{kind}" top: "data" top: "label"
        data_param {{ source: "db" backend: LMDB batch_size: 1 }} }}"""


def window_layer(label):
    image_layer(label)
    Path("windows").write_text(f"# 0 a.png 1 2 2 1 {label} 1 0 0 1 1")
    return """layer { name: "feed" type: "WindowData" top: "data" top: "label"
        window_data_param { source: "windows" batch_size: 1 fg_fraction: 1 }
        transform_param { crop_size: 2 } }"""


@pytest.mark.parametrize(
    "make",
    [
        image_layer,
        lambda label: image_layer(label, "label_count: 1"),
        database_layer,
        lambda label: database_layer(label, "AnnotatedData"),
        window_layer,
        lambda label: hdf5_layer(data=np.zeros(1), label=np.array([label])),
        lambda label: hdf5_layer(label=np.array([label]), data=np.zeros((1, 2))),
    ],
)
@pytest.mark.parametrize("label", [2**24, 2**24 + 1])
def test_a_label_is_exact_or_refused(make, label):
    text = make(label)
    if label == 2**24:
        assert label in caffe.Net(text, caffe.TEST).forward()["label"]
    else:
        with pytest.raises(caffe.Error, match="16777217 cannot be held in a float"):
            caffe.Net(text, caffe.TEST).forward()
