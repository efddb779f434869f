"""Trains NVCaffe's own ResNet-18 and ResNet-50 on Fashion-MNIST, enlarged to ImageNet's 256 x 256.

Only the nets' data paths change. Both get ResNet-50's solver, with a shorter run.
"""

import gzip
import re
from pathlib import Path

import pytest

from support import BUILD, run

NETS = {"resnet18": "train_val.prototxt", "resnet50": "train_val_fp16.prototxt"}
MEAN = "examples/TensorRT/imagenet_256x256_mean.binaryproto"
PIXELS = 28 * 28
IMAGES, ITERATIONS = 8192, 150


@pytest.fixture(scope="module")
def nvcaffe(pytestconfig):
    if not (pytestconfig.getoption("nvcaffe") and pytestconfig.getoption("fashion_mnist")):
        pytest.skip("needs --nvcaffe and --fashion-mnist")
    return pytestconfig.getoption("nvcaffe")


@pytest.fixture(scope="module")
def databases(nvcaffe, pytestconfig, tmp_path_factory):
    """The LMDBs for training and for testing."""
    fashion, folder = pytestconfig.getoption("fashion_mnist"), tmp_path_factory.mktemp("fashion")
    for part, count in (("train", IMAGES), ("t10k", IMAGES // 8)):
        images = gzip.decompress((fashion / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((fashion / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
        for i in range(count):
            pixels = images[i * PIXELS : (i + 1) * PIXELS]
            (folder / f"{part}{i}.pgm").write_bytes(b"P5 28 28 255\n" + pixels)
        listing = folder / f"{part}.txt"
        listing.write_text("".join(f"{part}{i}.pgm {labels[i]}\n" for i in range(count)))
        sizes = ["--resize_height=256", "--resize_width=256"]
        run(BUILD / "tools/convert_imageset", *sizes, f"{folder}/", listing, folder / part)
    return folder / "train", folder / "t10k"


def with_fields(text: str, **values: object) -> str:
    """Sets the first field of each name that starts a line."""
    for name, value in values.items():
        text = re.sub(rf"(?m)^\s*{name}:.*", f"{name}: {value}", text, count=1)
    return text


@pytest.mark.parametrize("name", NETS)
def test_the_loss_falls_by_more_than_half(gpu, nvcaffe, databases, name):
    net, sources = (nvcaffe / "models" / name / NETS[name]).read_text(), iter(databases)
    net = re.sub(r"(?m)^\s*source:.*", lambda _: f'source: "{next(sources)}"', net)
    net = re.sub(r"(?m)^\s*mean_file:.*", f'mean_file: "{nvcaffe / MEAN}"', net)
    Path("net.prototxt").write_text(net)
    solver = with_fields(
        (nvcaffe / "models/resnet50/solver_fp16.prototxt").read_text(),
        net='"net.prototxt"',
        max_iter=ITERATIONS,
        display=ITERATIONS // 10,
        test_interval=ITERATIONS,
        test_iter=IMAGES // 256,
        snapshot_after_train="false",
        snapshot_prefix='"run"',
        solver_mode="GPU",
    )
    Path("solver.prototxt").write_text(solver)
    log = run(BUILD / "tools/caffe", "train", "--solver=solver.prototxt").stderr
    losses = [float(loss) for loss in re.findall(r"Iteration \d+.*, loss = (\S+)", log)]
    print(f"{name}: the loss goes from {losses[0]:.2f} to {losses[-1]:.2f}")
    assert losses[-1] < losses[0] / 2
