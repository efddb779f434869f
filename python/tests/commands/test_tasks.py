"""`caffe finetune`, `evaluate` and `predict` on masks and boxes, and the formats of those."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from caffe._datasets import read_dataset
from caffe._datasets.boxes import read_coco
from caffe._datasets.samples import Box, Dataset, Sample, Skipped, Task
from caffe._evaluation.scoring import evaluate
from support import BUILD, assert_close
from zoo_support import DEPLOY, command, refusal, write_model, write_photos

NAMES = ["<b>red", "=green"]
SIDE = 32
FINETUNE = ("finetune", "--from", "model", "--data", "set", "--cpu")
VOC = (
    "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
    "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


@pytest.fixture(autouse=True)
def backbone(fresh_state, monkeypatch):
    monkeypatch.setenv("CAFFE_PROGRAM", str(BUILD / "tools/caffe"))
    strided = DEPLOY.replace("kernel_size: 3", "kernel_size: 8 stride: 8")
    write_model(deploy=strided.replace("dim: 8 dim: 8", f"dim: {SIDE} dim: {SIDE}"))


def write_set(kind, count=20):
    """Each image has a square of its class's colour. Returns their labels from 1, and edges."""
    for folder in ("images", "masks" if kind == "masks" else "labels"):
        Path("set", folder).mkdir(parents=True)
    dice, squares = np.random.default_rng(0), []
    coco = {"categories": [{"id": 7 * i, "name": name} for i, name in enumerate(NAMES, 1)]}
    for n in range(count):
        label, (x, y) = n % 2 + 1, dice.integers(16, size=2).tolist()
        squares.append((label, (x, y, x + 24, y + 20)))
        mask = np.zeros((40, 48), np.uint8)
        mask[y : y + 20, x : x + 24] = label
        Image.fromarray(np.uint8([(0, 0, 0), (250, 0, 0), (0, 250, 0)])[mask]).save(
            f"set/images/{n:02} a.png"
        )
        target = Path(f"set/labels/{n:02} a")
        if kind == "masks":
            Image.fromarray(mask).save(f"set/masks/{n:02} a.png")
        elif kind == "txt":
            target.with_suffix(".txt").write_text(
                f"{label - 1} {(x + 12) / 48} {(y + 10) / 40} 0.5 0.5\n"
            )
        elif kind == "xml":
            one = VOC.format(NAMES[label - 1].replace("<", "&lt;"), x + 1, y + 1, x + 24, y + 20)
            target.with_suffix(".xml").write_text(f"<annotation>{one}</annotation>")
        coco.setdefault("images", []).append({"id": n, "file_name": f"{n:02} a.png"})
        coco.setdefault("annotations", []).append(
            {"image_id": n, "category_id": 7 * label, "bbox": [x, y, 24, 20]}
        )
    if kind == "json":
        Path("set/labels/all.json").write_text(json.dumps(coco))
    Path("set/classes.txt").write_text("\n".join(["background"] * (kind == "masks") + NAMES))
    return squares


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def scores():
    return json.loads(Path("evaluation.json").read_text())["scores"]


@pytest.mark.parametrize("kind", ["json", "xml", "txt"])
def test_each_format_gives_the_same_boxes(kind):
    squares = write_set(kind)
    dataset, _ = read_dataset(Path("set"), Skipped())
    assert dataset.classes == ["background", *NAMES]
    boxes = [box for sample in dataset.samples for box in sample.boxes]
    assert [box.label for box in boxes] == [label for label, _ in squares]
    assert_close(np.multiply([box.edges for box in boxes], [48, 40] * 2), [e for _, e in squares])


@pytest.mark.parametrize("kind", ["json", "xml", "txt"])
def test_damaged_annotations_are_read_or_named(kind):
    write_set(kind, count=1)
    (path,) = Path("set/labels").iterdir()
    whole, dice, read = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(300):
        at = dice.integers(len(whole))
        piece = dice.choice(
            [b"", b"-", b"9e99", b"nan", b'"', b"[]", b"null", b"\xff", b"\n", b"<"]
        )
        path.write_bytes(whole[:at] + piece + whole[at + dice.integers(4) :])
        try:
            read += bool(read_dataset(Path("set"), Skipped()))
        except caffe.Error as error:
            assert path.name in str(error)
    assert 0 < read < 300


def test_masks_train_score_and_are_predicted(capfd):
    write_set("masks")
    command(*FINETUNE, "--balance")
    assert "mIoU on 4 held-out images: 0." in capfd.readouterr().out
    command("evaluate", "--model", "finetuned", "--data", "set")
    assert scores()["mIoU"] > 0.8
    page = Path("evaluation.html").read_text()
    assert "&lt;b&gt;red" in page and "<b>" not in page and "data:image/jpeg" in page
    command(
        "predict", "--model", "finetuned", "--output", "out.csv", "--draw", "drawn", "set/images"
    )
    assert {row["class"] for row in rows_of("out.csv")} == {"background", "<b>red", "'=green"}
    found, truth = (np.array(Image.open(f"{folder}/01 a.png")) for folder in ("masks", "set/masks"))
    assert (found == truth).mean() > 0.9
    assert len(list(Path("drawn").iterdir())) == 20
    assert "give another --masks" in refusal("predict", "--model", "finetuned", "set/images")
    assert "use caffe predict" in refusal("classify", "--model", "finetuned", "set/images")


def test_boxes_train_score_and_are_predicted():
    squares = write_set("xml")
    command(*FINETUNE)
    command("evaluate", "--model", "finetuned")
    assert scores()["COCO mAP at 0.5"] > 0.9
    command("predict", "--model", "finetuned", "--output", "out.json", "set/images/01 a.png")
    best = json.loads(Path("out.json").read_text())[0]
    assert best["class"] == "=green"
    assert_close([best[edge] for edge in ("left", "top", "right", "bottom")], squares[1][1], 4)


def test_a_classifier_is_extended_scored_and_gives_embeddings(capfd):
    write_photos("set")
    command(*FINETUNE, "--epochs", 2)
    command("finetune", "--resume", "--epochs", 5)
    assert Path("finetuned/snapshots/run_iter_5.caffemodel").exists()
    command("predict", "--model", "finetuned", "--embed", "--output", "out.csv", "set")
    assert [len(row) for row in rows_of("out.csv")] == [1 + 6] * 15
    Path("notes.json").write_text("mine")
    assert "notes.json" in refusal("evaluate", "--model", "finetuned", "--output", "notes")
    write_set("masks")
    assert "the model is for classification" in refusal(
        "evaluate", "--model", "finetuned", "--data", "set"
    )


@pytest.mark.parametrize(
    ("kind", "path", "contents", "message"),
    [
        ("masks", "masks/03 a.png", np.zeros((4, 4), np.uint8), "is 4 wide and 4 high"),
        (
            "masks",
            "masks/03 a.png",
            np.full((40, 48), 3, np.uint8),
            "has the class 3, but the last is 2",
        ),
        ("txt", "labels/03 a.txt", "0 0.9 0.5 0.5 0.5", "outside its image"),
        ("txt", "labels/03 a.txt", "2 0.5 0.5 0.5 0.5", "has the class 2"),
    ],
)
def test_a_wrong_annotation_is_named(kind, path, contents, message):
    write_set(kind)
    file = Path("set", path)
    file.write_text(contents) if kind == "txt" else Image.fromarray(contents).save(file)
    assert message in (said := refusal(*FINETUNE)) and path in said
    assert not Path("finetuned").exists()


class Replay:
    """A model whose results are given."""

    def __init__(self, results):
        self.results = results

    def run(self, paths):
        return zip(paths, self.results, strict=True)


def test_class_scores_are_scikit_learns():
    peer = pytest.importorskip("sklearn.metrics")
    dice = np.random.default_rng(0)
    masks, found = (
        dice.integers(5, size=(6, 9, 7), dtype=np.uint8),
        dice.random((6, 6, 9, 7), np.float32),
    )
    masks[:, 0] = 255
    samples = [Sample(Path(f"{n}"), n % 5, Path(f"{n}.png")) for n in range(6)]
    for sample, mask in zip(samples, masks, strict=True):
        Image.fromarray(mask).save(sample.mask)
    ours = evaluate(Replay(found), Dataset(Task.SEGMENT, list("abcdef"), samples))
    pairs = masks[:, 1:].ravel(), found.argmax(1)[:, 1:].ravel()
    assert_close(ours.scores["mIoU"], peer.jaccard_score(*pairs, average="macro"), 1e-9)
    assert (ours.confusion == peer.confusion_matrix(*pairs)).all()
    ours = evaluate(Replay(found[..., 0, 0]), Dataset(Task.CLASSIFY, list("abcdef"), samples))
    pairs = [each.label for each in samples], found[..., 0, 0].argmax(1)
    assert_close(
        [*ours.scores.values()],
        [peer.accuracy_score(*pairs), peer.recall_score(*pairs, labels=range(5), average="macro")],
        1e-9,
    )


def test_the_mean_average_precision_is_pycocotools():
    coco, peer = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    dice, samples, results, truth, found = np.random.default_rng(0), [], [], [], []

    def entry(image, label, edges):
        left, top, right, bottom = (100 * float(edge) for edge in edges)
        return {
            "image_id": image,
            "category_id": int(label),
            "bbox": [left, top, right - left, bottom - top],
            "area": 1,
        }

    for n in range(60):
        edges = np.sort(dice.random((8, 2, 2)), axis=1).reshape(-1, 4)
        crowds = (dice.random(8) < 0.15).tolist()
        boxes = [
            Box(i % 3 + 1, tuple(e), crowds[i], crowds[i]) for i, e in enumerate(edges[: n % 9])
        ]
        near = np.tile(edges, (3, 1)) + dice.normal(size=(24, 4)) * 0.02
        rows = np.float32(
            np.column_stack(
                [
                    np.arange(24) % 8 % 3 + 1,
                    dice.random(24).round(2),
                    np.sort(near.reshape(-1, 2, 2), 1).reshape(-1, 4),
                ]
            )
        )
        samples.append(Sample(Path(f"{n}"), boxes=boxes))
        results.append(rows)
        truth += [entry(n, box.label, box.edges) | {"iscrowd": int(box.crowd)} for box in boxes]
        found += [entry(n, row[0], row[2:]) | {"score": float(row[1])} for row in rows]
    known = coco.COCO()
    known.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(60)],
        "categories": [{"id": label} for label in range(1, 5)],
        "annotations": [each | {"id": n} for n, each in enumerate(truth, 1)],
    }
    known.createIndex()
    theirs = peer.COCOeval(known, known.loadRes(found), "bbox")
    for step in (theirs.evaluate, theirs.accumulate, theirs.summarize):
        step()
    ours = evaluate(Replay(results), Dataset(Task.DETECT, list("-abcd"), samples)).scores
    assert_close(
        [ours[f"COCO mAP{at}"] for at in ("", " at 0.5", " at 0.75")], theirs.stats[:3], 1e-9
    )


def test_voc_counts_a_second_hit_as_wrong_and_a_difficult_one_as_nothing():
    here, there, hard = (0, 0, 0.4, 0.4), (0.5, 0.5, 1, 1), (0, 0.6, 0.3, 1)
    sample = Sample(Path("a"), boxes=[Box(1, here), Box(1, there), Box(1, hard, difficult=True)])
    rows = np.float32([(1, 0.9, *here), (1, 0.8, *hard), (1, 0.7, *here), (1, 0.6, *there)])
    ours = evaluate(Replay([rows]), Dataset(Task.DETECT, ["-", "a"], [sample])).scores
    assert_close([ours["VOC mAP"], ours["VOC 2007 mAP"]], [(1 + 2 / 3) / 2, (6 + 5 * 2 / 3) / 11])


def test_iscrowd_may_be_text(tmp_path):
    box = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}
    whole = {
        "categories": [{"id": 1, "name": "dog"}],
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [box | {"iscrowd": flag} for flag in ("0", "1", None, True)],
    }
    (tmp_path / "a.json").write_text(json.dumps(whole))
    found = read_coco(tmp_path / "a.json")[1]["a.jpg"]
    assert [each.crowd for each in found] == [False, True, False, True]
