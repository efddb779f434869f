"""Conversions between arrays and BlobProto or Datum messages."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..proto import caffe_pb2


def _shaped(values: NDArray[Any], shape: Sequence[int], what: str) -> NDArray[Any]:
    if values.size != math.prod(shape):
        raise ValueError(f"{what} has the shape {tuple(shape)} but holds {values.size} values")
    return values.reshape(shape)


def blobproto_to_array(blob: caffe_pb2.BlobProto, return_diff: bool = False) -> NDArray[Any]:
    """The blob's data, or its diff, as float64. A blob in the old format has four axes."""
    values = (blob.diff or blob.double_diff) if return_diff else (blob.data or blob.double_data)
    old_axes = ("num", "channels", "height", "width")
    if any(blob.HasField(axis) for axis in old_axes):
        shape = [getattr(blob, axis) for axis in old_axes]
    else:
        shape = list(blob.shape.dim)
    return _shaped(np.fromiter(values, np.float64, len(values)), shape, "the blob")


def array_to_blobproto(arr: ArrayLike, diff: ArrayLike | None = None) -> caffe_pb2.BlobProto:
    """A BlobProto of the array's shape and values, with `diff` as its gradients."""
    blob = caffe_pb2.BlobProto()
    blob.shape.dim.extend(np.shape(arr))
    blob.data.extend(np.asarray(arr, dtype=np.float32).ravel().tolist())
    if diff is not None:
        if np.size(diff) != np.size(arr):
            raise ValueError(f"the diff has the shape {np.shape(diff)}, the data {np.shape(arr)}")
        blob.diff.extend(np.asarray(diff, dtype=np.float32).ravel().tolist())
    return blob


def arraylist_to_blobprotovector_str(arraylist: Iterable[ArrayLike]) -> bytes:
    """The arrays as a serialised BlobProtoVector."""
    vector = caffe_pb2.BlobProtoVector(blobs=[array_to_blobproto(array) for array in arraylist])
    return bytes(vector.SerializeToString())


def blobprotovector_str_to_arraylist(str: bytes) -> list[NDArray[Any]]:
    """The arrays in a serialised BlobProtoVector."""
    return [blobproto_to_array(blob) for blob in caffe_pb2.BlobProtoVector.FromString(str).blobs]


def array_to_datum(arr: NDArray[Any], label: int | None = None) -> caffe_pb2.Datum:
    """A Datum of a C x H x W array: of bytes if that is uint8, and else of floats."""
    if arr.ndim != 3:
        raise ValueError(f"a Datum is channels x height x width, not {arr.shape}")
    datum = caffe_pb2.Datum(channels=arr.shape[0], height=arr.shape[1], width=arr.shape[2])
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        datum.float_data.extend(arr.astype(np.float32).ravel().tolist())
    if label is not None:
        datum.label = label
    return datum


def datum_to_array(datum: caffe_pb2.Datum) -> NDArray[Any]:
    """The Datum's C x H x W values, as uint8 or float64."""
    if datum.encoded:
        raise ValueError("the Datum holds an image file; use load_image(BytesIO(datum.data))")
    values: NDArray[Any]
    if datum.data:
        values = np.frombuffer(datum.data, dtype=np.uint8).copy()
    else:
        values = np.fromiter(datum.float_data, np.float64, len(datum.float_data))
    return _shaped(values, (datum.channels, datum.height, datum.width), "the Datum")
