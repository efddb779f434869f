"""What a model's JSON files on Hugging Face say: its architecture, preprocessing and labels."""

import functools
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import FileError
from ..proto import caffe_pb2
from . import families


@dataclass(frozen=True)
class Config:
    #: As in "a resnet18", for messages.
    architecture: str
    #: None if the zoo cannot build it.
    family: families.Family | None
    #: Channels, height and width.
    shape: tuple[int, int, int]
    #: For images in BGR.
    transform: caffe_pb2.TransformationParameter
    labels: list[str]
    has_imagenet_labels: bool = False


def _normalising(mean: list[float], deviation: list[float]) -> caffe_pb2.TransformationParameter:
    return caffe_pb2.TransformationParameter(
        mean_value=[255 * value for value in reversed(mean)],
        std_value=[255 * value for value in reversed(deviation)],
    )


def _in_one_line_each(names: Iterable[Any]) -> list[str]:
    return [" ".join(str(name).split()) for name in names]


def _of_timm(fields: dict[str, Any]) -> Config:
    settings, architecture = fields["pretrained_cfg"], str(fields["architecture"])
    channels, height, width = map(int, settings["input_size"])
    transform = _normalising(settings["mean"], settings["std"])
    resized = max(height, math.floor(height / settings.get("crop_pct", 0.875)))
    if height != width:
        transform.resize_height, transform.resize_width = height, width
    elif settings.get("crop_mode") == "squash":
        transform.crop_size = height
        transform.resize_height = transform.resize_width = resized
    else:
        transform.crop_size, transform.resize_shorter = height, resized

    family = families.family_of(architecture)
    pool = "token" if architecture.startswith(("vit", "deit")) else "avg"
    is_altered = family and (fields.get("model_args") or fields.get("global_pool", pool) != pool)
    meanings = fields.get("label_descriptions") or {}
    return Config(
        architecture=f"{'an altered' if is_altered else 'a'} {architecture}",
        family=None if is_altered else family,
        shape=(channels, height, width),
        transform=transform,
        labels=_in_one_line_each(meanings.get(x, x) for x in fields.get("label_names") or ()),
        has_imagenet_labels=fields.get("num_classes") == 1000,
    )


def _sides(size: int | dict[str, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (int(size["height"]), int(size["width"]))


def _of_transformers(fields: dict[str, Any], preprocessor: Callable[[], Any]) -> Config:
    kind = str(fields["model_type"])
    if kind not in ("vit", "dinov2"):
        return Config(f"a {kind}", None, (0, 0, 0), caffe_pb2.TransformationParameter(), [])
    settings = preprocessor()
    transform, size = _normalising(settings["image_mean"], settings["image_std"]), settings["size"]
    if settings.get("do_center_crop"):
        height = width = transform.crop_size = min(_sides(settings["crop_size"]))
        transform.resize_shorter = size if isinstance(size, int) else size["shortest_edge"]
    else:
        height, width = transform.resize_height, transform.resize_width = _sides(size)
    is_altered = fields["hidden_act"] != "gelu" or fields.get("use_swiglu_ffn")
    family = functools.partial(
        families.vit.of_transformers,
        heads=int(fields["num_attention_heads"]),
        eps=float(fields["layer_norm_eps"]),
    )
    names = fields.get("id2label") or {}
    return Config(
        architecture=f"{'an altered' if is_altered else 'a'} {kind}",
        family=None if is_altered else family,
        shape=(int(fields["num_channels"]), height, width),
        transform=transform,
        labels=_in_one_line_each(names[str(label)] for label in range(len(names))),
    )


def read_config(published: Callable[[str], Path]) -> Config:
    """`published` gives a file of the model by its name."""
    paths = [published("config.json")]

    def preprocessor() -> Any:
        paths.append(published("preprocessor_config.json"))
        return json.loads(paths[-1].read_bytes())

    try:
        fields = json.loads(paths[0].read_bytes())
        return (
            _of_transformers(fields, preprocessor) if "model_type" in fields else _of_timm(fields)
        )
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        named = " and ".join(map(str, paths))
        raise FileError(f"{named}: not a model of timm or of transformers: {error!r}") from None
