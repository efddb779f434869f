"""Writes the nets of timm's architectures.

Depths, widths, kernels and groups follow from the shapes of a model's tensors. A family adds what
those do not show, such as strides and activations, so it lists the names for which that is known.
"""

import functools
import re
from collections.abc import Callable

from ...net_spec import Top
from . import convnext, efficientnet, resnet, swin, vit
from .writer import Writer

# From images to scores, or without a classifier to the blob FEATURES.
Family = Callable[[Writer, Top], Top]

NAMES = (
    "ViT, DeiT, DINOv2, Swin, ConvNeXt, ResNet, ResNeXt, SE-ResNet, EfficientNet, MobileNetV2 and "
    "MobileNetV3"
)
_SIZE = "(?P<size>tiny|small|base|large|huge|giant|gigantic)"
# A pattern's named groups are further arguments.
_FAMILIES: dict[str, Callable[..., Top]] = {
    rf"vit_{_SIZE}_patch\d+(?P<clip>_clip)?_\d+": vit.of_timm,
    r"vit_(?P<size>small|base|large)_patch14(_reg4)?_dinov2": vit.of_timm,
    r"deit3?_(?P<size>[a-z]+)(_distilled)?_patch\d+_\d+": vit.of_timm,
    r"swin_[a-z]+_patch4_window\d+_\d+": swin.swin,
    r"convnext_(atto|femto|pico|nano|tiny|small|base|x?large)(_ols|_hnf)?": convnext.convnext,
    r"(wide_|se)?res(net|next)\d+[cdst]?(_2|_\d+x\d+d)?": resnet.resnet,
    r"efficientnet_b\d": efficientnet.efficientnet,
    r"efficientnet_lite\d|mobilenetv2_\d+d?": efficientnet.mobilenet_v2,
    r"mobilenetv3_small_\d+": efficientnet.mobilenet_v3_small,
    r"mobilenetv3_large_\d+": efficientnet.mobilenet_v3_large,
}


def family_of(architecture: str) -> Family | None:
    for names, family in _FAMILIES.items():
        if found := re.fullmatch(names, architecture):
            return functools.partial(family, **found.groupdict())
    return None
