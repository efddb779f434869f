"""For zoo_logits.py: saves timm's crop of each photograph, and its logits. Needs no caffe.

Usage: timm_reference.py MODEL FOLDER PHOTOGRAPH...
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image


def main(name: str, folder: str, *photographs: str) -> None:
    model = timm.create_model(name, pretrained=True).eval()
    settings = timm.data.resolve_model_data_config(model)
    resize, crop, *to_input = timm.data.create_transform(**settings).transforms
    for index, path in enumerate(photographs):
        image = crop(resize(Image.open(path).convert("RGB")))
        image.save(Path(folder, f"{index}.png"))
        for step in to_input:
            image = step(image)
        with torch.no_grad():
            np.save(Path(folder, f"{index}.npy"), model(image[None])[0].numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
