"""Trains NVCaffe's own ResNet-18 and ResNet-50 on Fashion-MNIST, enlarged to ImageNet's 256 x 256.

Only the nets' data paths change. Both get ResNet-50's solver, with a shorter run. The exit status
is 1 unless each net's loss falls to half of its first value.
"""

import argparse
import gzip
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NETS = {"resnet18": "train_val.prototxt", "resnet50": "train_val_fp16.prototxt"}
MEAN = "examples/TensorRT/imagenet_256x256_mean.binaryproto"
PIXELS = 28 * 28


def write_database(flags: argparse.Namespace, part: str, count: int, folder: Path) -> None:
    images = gzip.decompress((flags.fashion / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((flags.fashion / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
    for i in range(count):
        pixels = images[i * PIXELS : (i + 1) * PIXELS]
        (folder / f"{part}{i}.pgm").write_bytes(b"P5 28 28 255\n" + pixels)
    listing = folder / f"{part}.txt"
    listing.write_text("".join(f"{part}{i}.pgm {labels[i]}\n" for i in range(count)))
    sizes = ["--resize_height=256", "--resize_width=256"]
    command = [flags.tools / "convert_imageset", *sizes, f"{folder}/", listing, folder / part]
    subprocess.run(command, check=True, capture_output=True)


def with_fields(text: str, **values: object) -> str:
    """Sets the first field of each name that starts a line."""
    for name, value in values.items():
        text = re.sub(rf"(?m)^\s*{name}:.*", f"{name}: {value}", text, count=1)
    return text


def train(flags: argparse.Namespace, name: str, folder: Path) -> bool:
    net = (flags.nvcaffe / "models" / name / NETS[name]).read_text()
    sources = iter(("train", "t10k"))
    net = re.sub(r"(?m)^\s*source:.*", lambda _: f'source: "{folder / next(sources)}"', net)
    net = re.sub(r"(?m)^\s*mean_file:.*", f'mean_file: "{flags.nvcaffe / MEAN}"', net)
    if flags.batch:
        net = re.sub(r"(?m)^\s*batch_size:.*", f"batch_size: {flags.batch}", net)
    (folder / name).write_text(net)
    solver = with_fields(
        (flags.nvcaffe / "models/resnet50/solver_fp16.prototxt").read_text(),
        net=f'"{folder / name}"',
        max_iter=flags.iterations,
        display=max(flags.iterations // 10, 1),
        test_interval=flags.iterations,
        test_iter=max(flags.images // 256, 1),
        snapshot_after_train="false",
        snapshot_prefix=f'"{folder / name}"',
        solver_mode="CPU" if flags.cpu else "GPU",
    )
    (folder / f"{name}.solver").write_text(solver)
    command = [flags.tools / "caffe", "train", f"--solver={folder / name}.solver"]
    logging = dict(os.environ, GLOG_minloglevel="0")
    losses = []
    with subprocess.Popen(command, env=logging, stderr=subprocess.PIPE, text=True) as training:
        for line in training.stderr or ():
            losses += [float(x) for x in re.findall(r"Iteration \d+.*, loss = (\S+)", line)]
            if re.search(r"^[WEF]\d|is FLOAT16|Test net output|, loss = ", line):
                print(f"{name}: {line}", end="", flush=True)
    return training.returncode == 0 and losses[-1] < losses[0] / 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nvcaffe", type=Path, help="a checkout of NVIDIA/caffe")
    parser.add_argument("fashion", type=Path, help="the folder of Fashion-MNIST's .gz files")
    parser.add_argument("--nets", nargs="+", choices=NETS, default=list(NETS))
    parser.add_argument("--tools", type=Path, default=Path("build/tools"))
    parser.add_argument("--images", type=int, default=8192, help="to train on; an eighth test")
    parser.add_argument("--iterations", type=int, default=150)
    parser.add_argument("--batch", type=int, help="replaces the nets' batch sizes")
    parser.add_argument("--cpu", action="store_true")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        folder = Path(scratch)
        write_database(flags, "train", flags.images, folder)
        write_database(flags, "t10k", flags.images // 8, folder)
        return int(not all(pool.map(lambda name: train(flags, name, folder), flags.nets)))


if __name__ == "__main__":
    sys.exit(main())
