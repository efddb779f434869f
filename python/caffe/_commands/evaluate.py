"""Scores a model on a data set, and shows its worst mistakes.

  caffe evaluate --model finetuned
  caffe evaluate --model finetuned --data more_photos/ --output report

It prints the accuracy, the mIoU or the mAP, and writes the scores of each class
to one HTML page and as JSON. --data takes what `caffe finetune` takes; of a set
that is split already, only the held-out part is scored.
"""

import argparse
from pathlib import Path

from .. import _trained
from .._command_line import say, show
from .._datasets import read_dataset
from .._datasets.samples import Dataset, Skipped
from .._errors import Error
from .._evaluation import report
from .._evaluation.scoring import evaluate
from .._files import require_replaceable, write_whole
from .._finetune.run_folder import held_out
from .._inference import Model, add_model_flags, use_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model_flags(parser)
    add("--data", type=Path, help="default: the images that `caffe finetune` held out")
    add(
        "--output",
        default="evaluation",
        metavar="NAME",
        help="of the .html and .json (default: evaluation)",
    )


def _read(data: Path, model: Model, classes: list[str]) -> Dataset:
    skipped = Skipped()
    whole, part = read_dataset(data, skipped, classes)
    if skipped.sentences:
        say(f"Warning: left out {skipped.summary()}. The first: {skipped.sentences[0]}")
    if whole.task is not model.task:
        raise Error(f"{data} is for {whole.task.value}, but the model is for {model.task.value}")
    try:
        return (part or whole).renumbered(classes)
    except KeyError as name:
        raise Error(f"{data} has the class {name}, which the model lacks; see --labels") from None


def run(flags: argparse.Namespace) -> None:
    name = flags.output.removesuffix(".html").removesuffix(".json")
    page, numbers = Path(f"{name}.html"), Path(f"{name}.json")
    starts = (report.PAGE_START.encode(), report.JSON_START.encode())
    for path in (page, numbers):
        require_replaceable(path, "an evaluation", lambda old: old.startswith(starts))
    use_device(flags)
    trained = _trained.open_trained(flags.model, flags.transform, flags.rgb)
    model = Model(trained, flags.weights)
    classes = model.class_names(flags.labels)
    dataset = (
        _read(flags.data, model, classes)
        if flags.data
        else held_out(trained.deploy.parent, classes)
    )
    if dataset is None:
        raise Error(f"--data is needed, since {flags.model} lists no held-out images")
    found = evaluate(model, dataset)
    for line in found.lines("images"):
        show(line)
    write_whole(
        page, report.as_page(found, f"{flags.model} on {flags.data or 'its held-out images'}")
    )
    write_whole(numbers, report.as_json(found))
    say(f"Wrote {page} and {numbers}")
