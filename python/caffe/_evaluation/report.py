"""An evaluation as JSON, and as one HTML page that needs no other file."""

import base64
import html
import json
import math
from collections.abc import Iterable

import numpy as np

from .. import _pictures
from .._command_line import printable
from .._datasets.samples import Task
from .scoring import Evaluation, Mistake

PAGE_START = '<!DOCTYPE html>\n<meta name="generator" content="caffe evaluate">'
JSON_START = '{\n "task": '
_SIDE = 256
_MOST_CONFUSED_CLASSES = 30
_STYLE = """
body { font: 15px system-ui, sans-serif; margin: 2em auto; max-width: 72em; padding: 0 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .7em; text-align: right; border-bottom: 1px solid #ddd }
th:first-child { text-align: left }
.matrix thead th { writing-mode: vertical-rl; text-align: end; padding: .4em }
.scroll { overflow-x: auto }
.swatch { display: inline-block; width: .8em; height: .8em; margin-right: .4em }
.mistakes { display: flex; flex-wrap: wrap; gap: 1.2em }
figure { margin: 0; width: min-content; white-space: nowrap }
figure img + img { margin-left: 4px }
figcaption { white-space: normal; overflow-wrap: anywhere }
small { color: #666 }
"""


def as_json(found: Evaluation) -> bytes:
    def number(value: float) -> float | None:
        return None if math.isnan(value) else float(value)

    whole = {
        "task": found.task.value,
        "images": found.images,
        "scores": {name: number(value) for name, value in found.scores.items()},
        "classes": [
            {"name": name, "support": found.support[label]}
            | {score: number(values[label]) for score, values in found.class_scores.items()}
            for label, name in enumerate(found.classes)
        ],
        "confusion": None if found.confusion is None else found.confusion.tolist(),
        "mistakes": [{"image": str(each.image), "what": each.caption} for each in found.mistakes],
    }
    return json.dumps(whole, indent=1).encode()


def _text(value: object) -> str:
    return html.escape(printable(value))


def _table(heads: Iterable[object], rows: Iterable[str], kind: str = "") -> str:
    head = "".join(f"<th>{_text(each)}" for each in heads)
    body = "".join(f"<tr>{row}" for row in rows)
    return f'<div class="scroll"><table class="{kind}"><thead><tr>{head}<tbody>{body}</table></div>'


def _class_table(found: Evaluation, order: Iterable[int]) -> str:
    def row(label: int) -> str:
        colour = f'<span class="swatch" style="background: rgb{_pictures.colour_of(label)}"></span>'
        scores = (values[label] for values in found.class_scores.values())
        cells = "".join(f"<td>{'' if math.isnan(score) else f'{score:.3f}'}" for score in scores)
        name = colour * (found.task is not Task.CLASSIFY) + _text(found.classes[label])
        return f"<th>{name}<td>{found.support[label]:,}{cells}"

    return _table(("Class", "Count", *found.class_scores), map(row, order))


def _confusion_table(found: Evaluation, labels: list[int]) -> str:
    assert found.confusion is not None
    rows = []
    for label in labels:
        rows.append(f"<th>{_text(found.classes[label])}")
        for other in labels:
            count = found.confusion[label, other]
            shade = 0.75 * math.sqrt(count / max(found.support[label], 1))
            colour = "60 160 90" if other == label else "230 80 60"
            number = f"{count:,}" if count else ""
            rows[-1] += f'<td style="background: rgb({colour} / {shade:.2f})">{number}'
    return _table(("", *(found.classes[label] for label in labels)), rows, "matrix")


def _figure(mistake: Mistake) -> str:
    picture = _pictures.open_picture(mistake.image, _SIDE, _SIDE)
    views = [view(picture) for view in mistake.views] or [picture]
    sources = (base64.b64encode(_pictures.encoded(view, "JPEG")).decode() for view in views)
    images = "".join(f'<img alt="" src="data:image/jpeg;base64,{each}">' for each in sources)
    caption = f"{_text(mistake.caption)}<br><small>{_text(mistake.image)}</small>"
    return f"<figure>{images}<figcaption>{caption}</figcaption></figure>"


def as_page(found: Evaluation, title: str) -> bytes:
    main = next(iter(found.class_scores.values()))
    worst_first = [
        int(label) for label in np.argsort(main, kind="stable") if not math.isnan(main[label])
    ]
    parts = [
        PAGE_START,
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>{_text(title)}</title><style>{_STYLE}</style><h1>{_text(title)}</h1>",
        _table(
            (f"{found.task.value.capitalize()} of {found.images:,} images", "Score"),
            (f"<th>{_text(name)}<td>{value:.4f}" for name, value in found.scores.items()),
        ),
        "<h2>Classes, the worst first</h2>",
        _class_table(found, worst_first),
    ]
    if found.confusion is not None:
        cut = len(worst_first) > _MOST_CONFUSED_CLASSES
        among = f", among the {_MOST_CONFUSED_CLASSES} worst classes" if cut else ""
        parts.append(
            f"<h2>Confusion</h2><p>A row is the truth, and a column what the model found{among}."
        )
        shown = worst_first[:_MOST_CONFUSED_CLASSES] + [
            c for c in range(len(main)) if not cut and found.confusion[:, c].any()
        ]
        parts.append(_confusion_table(found, sorted(set(shown))))
    if found.mistakes:
        sides = "<p>The truth is on the left." * (found.task is not Task.CLASSIFY)
        figures = "".join(map(_figure, found.mistakes))
        parts.append(f'<h2>The worst mistakes</h2>{sides}<div class="mistakes">{figures}</div>')
    return "\n".join(parts).encode(errors="backslashreplace")
