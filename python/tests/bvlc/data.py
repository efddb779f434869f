"""Data layers and their transform, on files that the cases write. Three batches wrap around."""

import subprocess
from functools import partial
from pathlib import Path

import numpy as np

import caffe

from .nets import layer, load, noise

PIXELS = (127.5 * (noise((5, 6, 7, 3), 1) + 1)).astype(np.uint8)
TRANSFORMS = {
    "plain": "",
    "crop": "crop_size: 3 scale: 0.25 mean_value: [10, 120, 200]",
    "one_mean": "mean_value: 100",
    "mean_file": 'crop_size: 4 scale: 0.5 mean_file: "mean.binaryproto"',
}


def write_images():
    for index, image in enumerate(PIXELS):
        Path(f"{index}.ppm").write_bytes(b"P6\n7 6\n255\n" + image.tobytes())
    Path("images.txt").write_text("".join(f"{i}.ppm {3 * i % 5}\n" for i in range(len(PIXELS))))
    mean = caffe.io.array_to_blobproto(100 * noise((1, 3, 6, 7), 2).astype(float))
    Path("mean.binaryproto").write_bytes(mean.SerializeToString())


def batches(kind, settings, prepare=lambda net: None):
    net = load(layer("it", kind, [], ["data", "label"], settings))
    prepare(net)
    passes = [{name: top.copy() for name, top in net.forward().items()} for _ in range(3)]
    return {name: np.stack([each[name] for each in passes]) for name in ("data", "label")}


def image_data(settings, transform):
    write_images()
    source = f'image_data_param {{ source: "images.txt" batch_size: 2 {settings} }}'
    return batches("ImageData", f"{source} transform_param {{ {transform} }}")


def database(backend, flags, transform):
    """The convert_imageset on PATH writes it."""
    write_images()
    arguments = [f"--backend={backend.lower()}", *flags, "./", "images.txt", "database"]
    subprocess.check_call(["convert_imageset", *arguments])
    source = f'data_param {{ source: "database" backend: {backend} batch_size: 2 }}'
    return batches("Data", f"{source} transform_param {{ {transform} }}")


def hdf5_data():
    import h5py

    for name, rows in (("a.h5", slice(0, 3)), ("b.h5", slice(3, 5))):
        with h5py.File(name, "w") as file:
            file["data"], file["label"] = noise((5, 2, 3), 3)[rows], np.arange(5.0)[rows]
    Path("files.txt").write_text("a.h5\nb.h5\n")
    return batches("HDF5Data", 'hdf5_data_param { source: "files.txt" batch_size: 2 }')


def memory_data():
    arrays = noise((4, 2, 1, 3), 4), np.arange(4, dtype=np.float32)
    settings = "memory_data_param { batch_size: 2 channels: 2 height: 1 width: 3 }"
    return batches("MemoryData", settings, lambda net: net.set_input_arrays(*arrays))


def dummy_data():
    shapes = "shape { dim: [2, 1, 4, 4] } shape { dim: 2 }"
    fillers = 'data_filler { type: "bilinear" } data_filler { value: 3 }'
    return batches("DummyData", f"dummy_data_param {{ {shapes} {fillers} }}")


CASES = {
    **{f"ImageData-{name}": partial(image_data, "", text) for name, text in TRANSFORMS.items()},
    "ImageData-gray": partial(image_data, "is_color: false", ""),
    "ImageData-resized": partial(image_data, "new_height: 4 new_width: 9", ""),
    **{f"Data-{name}": partial(database, "LMDB", [], text) for name, text in TRANSFORMS.items()},
    "Data-leveldb": partial(database, "LEVELDB", [], ""),
    "Data-encoded": partial(database, "LMDB", ["--encoded", "--encode_type=png"], "crop_size: 5"),
    "HDF5Data-two_files": hdf5_data,
    "MemoryData-default": memory_data,
    "DummyData-fillers": dummy_data,
}
