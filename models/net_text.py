"""What the scripts that write this folder's prototxts share."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path

HERE = Path(__file__).resolve().parent


class NetText:
    """A prototxt under construction. Each method adds layers, and returns the name of their top."""

    def __init__(self, name: str, *, training: bool) -> None:
        self.lines = [f'name: "{name}"']
        self.training = training

    def layer(self, name: str, kind: str, bottoms: list[str], top: str, *settings: str) -> str:
        links = "".join(f' bottom: "{bottom}"' for bottom in bottoms)
        head = f'layer {{ name: "{name}" type: "{kind}"{links} top: "{top}"'
        self.lines.append("\n  ".join([head, *settings]) + " }")
        return top

    def filler(self, text: str) -> str:
        return f"\n    weight_filler {{ {text} }}" if self.training else ""

    def input(self, *shape: int) -> str:
        dims = " ".join(f"dim: {size}" for size in shape)
        return self.layer("data", "Input", [], "data", f"input_param {{ shape {{ {dims} }} }}")

    def database(self, phase: str, source: str, batch: int, transform: str, order: str = "") -> str:
        return self.layer(
            "data",
            "Data",
            [],
            "data",
            f'top: "label" include {{ phase: {phase} }}',
            f"transform_param {{ {transform} }}",
            f'data_param {{ source: "{source}" backend: LMDB batch_size: {batch}{order} }}',
        )

    def relu(self, blob: str, name: str = "") -> str:
        return self.layer(name or f"{blob}_relu", "ReLU", [blob], blob)

    def join(self, name: str, *branches: str) -> str:
        return self.relu(self.layer(name, "Eltwise", list(branches), name))

    def pool(self, name: str, bottom: str, settings: str = "MAX kernel_size: 3 stride: 2") -> str:
        return self.layer(name, "Pooling", [bottom], name, f"pooling_param {{ pool: {settings} }}")

    def average(self, name: str, bottom: str) -> str:
        return self.pool(name, bottom, "AVE global_pooling: true")

    def product(self, name: str, bottom: str, width: int) -> str:
        filler = self.filler('type: "gaussian" std: 0.01')
        product = f"inner_product_param {{ num_output: {width}{filler} }}"
        return self.layer(name, "InnerProduct", [bottom], name, product)

    def finish(self, scores: str, *, top5: bool = True, smoothing: float = 0) -> NetText:
        """Probabilities; or for training, a loss and accuracies."""
        if not self.training:
            self.layer("prob", "Softmax", [scores], "prob")
            return self
        both, in_test = [scores, "label"], "include { phase: TEST }"
        smooth = [f"loss_param {{ label_smoothing: {smoothing} }}"] if smoothing else []
        self.layer("loss", "SoftmaxWithLoss", both, "loss", *smooth)
        self.layer("accuracy", "Accuracy", both, "accuracy", in_test)
        if top5:
            self.layer("top5", "Accuracy", both, "top5", in_test, "accuracy_param { top_k: 5 }")
        return self


def write_models(script: str, models: Mapping[str, Callable[[bool], NetText]]) -> int:
    """The main function of `script`. `models` make each folder's nets, for training or not."""
    name = Path(script).name
    parser = argparse.ArgumentParser(description=f"Writes the nets of {', '.join(models)}.")
    parser.add_argument("--check", action="store_true", help="only list the files that differ")
    check = parser.parse_args().check
    outdated = False
    for folder, make in models.items():
        for stem, training in (("train_val", True), ("deploy", False)):
            path = HERE / folder / f"{stem}.prototxt"
            text = "\n".join([f"# Written by models/{name}.", *make(training).lines, ""])
            if not check:
                path.parent.mkdir(exist_ok=True)
                path.write_text(text)
            elif not path.exists() or path.read_text() != text:
                print(f"{path} differs from what {name} writes")
                outdated = True
    return 1 if outdated else 0
