import numpy as np
import pytest

from caffe import io
from support import assert_close, random


def test_blobproto_round_trip():
    data, diff = random(2, 3), random(2, 3, seed=1)
    blob = io.array_to_blobproto(data, diff)
    assert (io.blobproto_to_array(blob) == data).all()
    assert (io.blobproto_to_array(blob, return_diff=True) == diff).all()
    arrays = io.blobprotovector_str_to_arraylist(io.arraylist_to_blobprotovector_str([data, 5.0]))
    assert [array.shape for array in arrays] == [(2, 3), ()]


def test_old_and_damaged_blobs():
    blob = io.caffe_pb2.BlobProto(num=1, channels=2, height=1, width=1, double_data=[3, 4])
    assert io.blobproto_to_array(blob).tolist() == [[[[3]], [[4]]]]
    blob.num = 2
    with pytest.raises(ValueError, match="2 values"):
        io.blobproto_to_array(blob)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_datum_round_trip(dtype):
    array = np.arange(24, dtype=dtype).reshape(4, 3, 2).T
    datum = io.array_to_datum(array, label=np.int64(0))
    assert datum.HasField("label") and bool(datum.data) == (dtype == np.uint8)
    assert (io.datum_to_array(datum) == array).all()


@pytest.mark.parametrize(
    ("mode", "pixel", "rgb"),
    [
        ("RGB", (255, 51, 0), (1, 0.2, 0)),
        ("RGBA", (255, 51, 0, 9), (1, 0.2, 0)),
        ("L", 51, (0.2,) * 3),
        ("I;16", 13107, (0.2,) * 3),
    ],
)
def test_load_image(mode, pixel, rgb, tmp_path):
    pytest.importorskip("PIL.Image").new(mode, (4, 2), pixel).save("image.png")
    color, gray = io.load_image(tmp_path / "image.png"), io.load_image("image.png", color=False)
    assert (color.shape, gray.shape, color.dtype) == ((2, 4, 3), (2, 4, 1), np.float32)
    assert_close(color[1, 2], rgb)
    assert_close(gray, np.dot(rgb, [0.2125, 0.7154, 0.0721]))


def test_resize_takes_pixels_as_squares_and_other_samples_as_points():
    pytest.importorskip("scipy")
    ramp = np.array([[[0.0], [400]]])
    assert_close(io.resize_image(ramp, (1, 4))[0, 1:3, 0], [100, 300])
    assert_close(io.resize_image(ramp.repeat(2, axis=2), (1, 5))[0, :, 1], [0, 100, 200, 300, 400])
    assert_close(io.resize_image(ramp, (2, 4), interp_order=0)[1, :, 0], [0, 0, 400, 400])


def test_oversample_order():
    crops = io.oversample([np.arange(30).reshape(5, 6, 1)] * 2, (2, 3))
    assert crops.shape == (20, 2, 3, 1)
    assert crops[10:, 0, 0, 0].tolist() == [0, 3, 18, 21, 7, 2, 5, 20, 23, 9]


def test_transformer_steps_and_their_inverse():
    transformer = io.Transformer({"data": (5, 3, 2, 4)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (1, 2, 0))
    transformer.set_raw_scale("data", 10)
    transformer.set_mean("data", np.array([1.0, 2, 3]))
    transformer.set_input_scale("data", 0.5)
    image = random(2, 4, 3)
    prepared = transformer.preprocess("data", image)
    assert_close(prepared[0], (image[:, :, 1] * 10 - 1) * 0.5)
    assert_close(transformer.deprocess("data", prepared[None]), random(2, 4, 3))


def test_transformer_resizes_images_and_means():
    pytest.importorskip("scipy")
    transformer = io.Transformer({"data": (1, 3, 4, 4)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_mean("data", np.full((3, 9, 9), 2))
    assert_close(transformer.preprocess("data", np.full((7, 5, 3), 5)), np.full((3, 4, 4), 3))


def test_transformer_refuses_what_does_not_fit():
    transformer = io.Transformer({"data": (1, 3, 4, 4)})
    with pytest.raises(ValueError, match="mean"):
        transformer.set_mean("data", [1, 2])
    with pytest.raises(ValueError, match="3 channels"):
        transformer.set_channel_swap("data", (1, 0))
    with pytest.raises(ValueError, match="image"):
        transformer.set_raw_scale("image", 1)
