import gzip

import numpy as np
import pytest

from support import BUILD, ROOT, run

# Each example prints one figure last; these are its bounds.
EXAMPLES = {
    "autoencoder/train_autoencoder.py": (0.9, 1),
    "cifar10/train_cifar10.py": (0.9, 1),
    "lstm/train_lstm.py": (0.95, 1),
    "net_surgery/make_convolutional.py": (0, 1e-4),
    "python_layer/train_python_layer.py": (2.9, 3.1),
    "siamese/train_siamese.py": (0.95, 1),
}


@pytest.mark.parametrize("script", EXAMPLES)
def test_example_reaches_its_result(script, device):
    printed = run(ROOT / "examples" / script, *["--gpu"] * (device == "gpu")).stdout
    low, high = EXAMPLES[script]
    assert low <= float(printed.split()[-1]) <= high


def test_cifar_example_reads_the_binary_format(tmp_path):
    labels = np.arange(25, dtype=np.uint8) % 2
    records = np.column_stack([labels, np.outer(labels * 200, np.ones(3072, np.uint8))])
    for name in ["test_batch", *(f"data_batch_{n}" for n in range(1, 6))]:
        records.tofile(f"{name}.bin")
    script = ROOT / "examples/cifar10/train_cifar10.py"
    assert run(script, "--data", tmp_path, "--iterations=20").stdout.split()[-1] == "1.000"


def test_ssd_example_learns_to_find_its_garments(device, tmp_path):
    """In place of Fashion-MNIST, ten shades and weaves that are quick to learn."""
    labels = np.arange(10, dtype=np.uint8)
    stripes = np.indices((28, 28))[labels % 2] // 7 % 2
    images = np.uint8(90 + 40 * (labels // 2)[:, None, None] - 50 * stripes)
    for part in ("train", "t10k"):
        for name, header, values in (("images-idx3", 16, images), ("labels-idx1", 8, labels)):
            contents = gzip.compress(bytes(header) + values.tobytes())
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(contents)
    flags = ["--scenes=400", "--test_scenes=100", "--iterations=300", "--tests=2"]
    flags += [f"--data={tmp_path}", f"--tools={BUILD / 'tools'}", *["--gpu"] * (device == "gpu")]
    assert float(run(ROOT / "examples/ssd/train_ssd.py", *flags).stdout.split()[-1]) > 0.5
