"""The input pipeline against Pillow, and the ImageNet recipe and benchmark on miniature data."""

import io
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from google.protobuf import text_format
from PIL import Image

import caffe
from caffe.proto import caffe_pb2
from support import BUILD, ROOT, run

RECIPE = ROOT / "models/resnet50"


def photograph(width, height, seed=0):
    """Detail at every scale."""
    dice = np.random.default_rng(seed)
    layers = [
        Image.fromarray(dice.integers(0, 256, (height // grain, width // grain, 3), np.uint8))
        for grain in (1, 4, 16)
    ]
    mixed = np.mean([np.asarray(layer.resize((width, height))) for layer in layers], axis=0)
    return Image.fromarray(mixed.astype(np.uint8))


def by_pillow(image, shorter, crop):
    """As torchvision's Resize and CenterCrop, in floats: channels x height x width, BGR."""
    width, height = (side * shorter // min(image.size) for side in image.size)
    planes = [
        band.convert("F").resize((width, height), Image.Resampling.BILINEAR)
        for band in image.convert("RGB").split()
    ]
    top, left = (height - crop) // 2, (width - crop) // 2
    return np.stack(planes[::-1])[:, top : top + crop, left : left + crop]


@pytest.mark.parametrize(
    ("size", "tolerance"),
    [((20, 30), 0.01), ((100, 75), 0.01), ((159, 200), 0.01), ((700, 500), 3)],
)
@pytest.mark.parametrize("name", ["image.png", "image.jpg"])
def test_resizing_matches_pillow(device, name, size, tolerance):
    photograph(*size).save(name)
    net = caffe.Net(
        f'layer {{ type: "ImageData" top: "data" image_data_param {{ source: "{write_list(name)}" '
        "decoder: LIBJPEG } transform_param { resize_shorter: 40 crop_size: 32 } }",
        caffe.TEST,
    )
    np.testing.assert_allclose(
        net.forward()["data"][0], by_pillow(Image.open(name), 40, 32), atol=tolerance, rtol=0
    )


def write_list(name):
    Path("list.txt").write_text(f"{name} 0\n")
    return "list.txt"


def archive(files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents))
    return packed.getvalue()


def jpeg(image):
    file = io.BytesIO()
    image.save(file, "JPEG")
    return file.getvalue()


def test_the_recipe_goes_from_the_archives_to_batches():
    # The devkit's numbers are not in the order of the WordNet IDs, and it lists inner nodes too.
    synsets = np.array(
        [(1, "n09"), (2, "n01"), (3, "n00")], [("ILSVRC2012_ID", "i4"), ("WNID", "O")]
    )
    meta = io.BytesIO()
    scipy.io.savemat(meta, {"synsets": synsets})
    validation = [jpeg(photograph(300, 260)), jpeg(photograph(64, 48).convert("L"))]
    downloads = {
        "ILSVRC2012_devkit_t12.tar.gz": archive(
            {
                "kit/data/meta.mat": meta.getvalue(),
                "kit/data/ILSVRC2012_validation_ground_truth.txt": b"2\n1\n",
            },
            "w:gz",
        ),
        "ILSVRC2012_img_val.tar": archive(
            {f"ILSVRC2012_val_{i + 1:08}.JPEG": validation[i] for i in (1, 0)}
        ),
        "ILSVRC2012_img_train.tar": archive(
            {
                f"{name}.tar": archive({f"{name}_1.JPEG": jpeg(Image.new("RGB", (90, 70), colour))})
                for name, colour in (("n09", "white"), ("n01", "black"))
            }
        ),
    }
    prepare = [
        RECIPE / "prepare_imagenet.py",
        ".",
        "data/imagenet",
        "--converter",
        BUILD / "tools/convert_imageset",
    ]
    assert "ILSVRC2012_img_train.tar is missing" in run(*prepare, status=1).stderr
    for name, contents in downloads.items():
        Path(name).write_bytes(contents)
    run(*prepare)
    assert Path("data/imagenet/classes.txt").read_text() == "n01\nn09\n"

    layers = text_format.Parse(
        (RECIPE / "train_val.prototxt").read_text(), caffe_pb2.NetParameter()
    )
    del layers.layer[2:]
    for layer in layers.layer:
        layer.data_param.batch_size = 2
    mean, deviation = (
        255 * np.reshape(rgb[::-1], (3, 1, 1))
        for rgb in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )

    batch = caffe.Net(str(layers), caffe.TRAIN).forward()
    assert sorted(batch["label"]) == [0, 1]
    for image, label in zip(batch["data"], batch["label"], strict=True):
        np.testing.assert_allclose(image * deviation + mean, 255 * label, atol=0.1)
    batch = caffe.Net(str(layers), caffe.TEST).forward()
    assert list(batch["label"]) == [0, 1]
    for image, file in zip(batch["data"], validation, strict=True):
        np.testing.assert_allclose(
            image * deviation + mean, by_pillow(Image.open(io.BytesIO(file)), 256, 224), atol=0.1
        )


def test_the_benchmark_makes_its_data_and_runs_its_cases():
    Path("photographs").mkdir()
    photograph(900, 600).save("photographs/a.jpg")
    arguments = ["photographs", "out", "--caffe", BUILD / "tools/caffe", "--cpu", "--pytorch=none"]
    arguments += [
        "--images=40",
        "--batch=2",
        "--steps=4",
        "--cases",
        "read,raw",
        "read,jpeg,1,threads: 3",
    ]
    output = run("-m", "benchmarks", "input-pipeline", *arguments, path=[ROOT]).stdout
    assert re.findall(r"[1-9]\d* images/s  (.*)", output) == arguments[-2:]
    assert "libjpeg-turbo, on up to 3 threads" in output
    sizes = [path.stat().st_size for path in Path("out/files").glob("*/*.jpg")]
    assert len(sizes) == 40
    assert 80_000 < np.mean(sizes) < 130_000
