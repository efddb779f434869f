"""`caffe plot`, and the curves that it draws."""

import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from caffe._commands import _chart
from caffe._commands._curves import LOSS, RATE, TRAINING, Quantity, read_runs
from caffe._training_log import timed_messages
from support import BUILD, ONE_WEIGHT, run
from zoo_support import command, refusal

CAFFE = BUILD / "tools/caffe"
ACCURACY = Quantity("accuracy", "score")


def write_log(name, iterations, loss=1.0, hour=0, mode="w"):
    """As BVLC Caffe logs, an iteration a second, with two test nets."""
    lines = [(0, "Solving Net")]
    for at in iterations:
        messages = []
        for net in range(2 * (at % 20 == 0)):
            messages += [
                f"Iteration {at}, Testing net (#{net})",
                f"    Test net output #0: accuracy = 0.{net + 1}",
                f"    Test net output #1: accuracy = 0.{net + 3}",
                "    Test net output #2: aux = 4 (* 0.25 = 1 loss)",
                f"    Test net output #3: main = {net} (* 1 = {net} loss)",
            ]
        messages += [
            f"Iteration {at} (1 iter/s, 10s/10 iters), loss = {loss}",
            f"    Train net output #0: main = {loss} (* 1 = {loss} loss)",
            f"Iteration {at}, lr = 0.5",
        ]
        lines += [(at - iterations[0], message) for message in messages]
    with open(name, mode) as file:
        for second, text in lines:
            print(f"I0301 {hour:02}:00:{second:02}.000000 7 solver.cpp:1] {text}", file=file)


def test_each_test_net_has_its_curves():
    write_log("a.log", [0, 10, 20])
    (only,) = read_runs(["a.log"])
    assert list(only.curves[LOSS, TRAINING].iterations) == [0, 10, 20]
    assert list(only.curves[RATE, TRAINING].values) == [0.5] * 3
    for net in range(2):
        assert list(only.curves[LOSS, net].values) == [1 + net] * 2
        assert list(only.curves[ACCURACY, net].values) == pytest.approx([0.2 + net / 10] * 2)


@pytest.mark.parametrize("logs", [["a.log"], ["a.log", "b.log"]])
def test_a_resumed_run_replaces_what_was_lost(logs):
    write_log("a.log", [0, 10, 20, 30])
    write_log(logs[-1], [20, 30, 40], loss=2, hour=5, mode="a")
    (only,) = read_runs(logs)
    loss = only.curves[LOSS, TRAINING]
    assert list(loss.iterations) == list(loss.seconds) == [0, 10, 20, 30, 40]
    assert list(loss.values) == [1, 1, 2, 2, 2]


def test_a_fresh_start_is_another_run():
    write_log("a.log", [0, 10, 20])
    write_log("a.log", [0, 10], loss="-nan", hour=1, mode="a")
    first, second = (each.curves[LOSS, TRAINING] for each in read_runs(["a.log"]))
    assert list(first.values) == [1, 1, 1]
    assert list(second.seconds) == [0, 10]
    assert all(map(math.isnan, second.values))


def test_a_leap_day_is_a_day_in_any_year():
    days = ["0228", "0229", "0301"]
    Path("a.log").write_text("".join(f"I{day} 12:00:00.000000 7 a:1] Solving\n" for day in days))
    assert [seconds for seconds, _ in timed_messages("a.log")] == [0, 86400, 172800]


def test_long_curves_keep_their_spikes():
    y = np.ones(100_000)
    y[[777, 50_000]] = 1e30, np.nan
    x, kept = _chart.decimated(np.arange(len(y)), y)
    assert len(x) < 3000
    assert {0, 777, 50_000, 99_999} <= set(x)
    np.testing.assert_array_equal(kept, y[x])
    np.testing.assert_array_equal(_chart.moving_average(y, 101), y)
    ramp = np.arange(9.0)
    np.testing.assert_allclose(_chart.moving_average(ramp**2, 3)[1:-1], ramp[1:-1] ** 2 + 2 / 3)


def test_a_chart_has_a_panel_for_each_quantity():
    write_log("a.log", [0, 10, 20])
    write_log("b.log", [0, 10], loss="inf")
    runs = [(name, *read_runs([f"{name}.log"])) for name in "ab"]
    loss, accuracy = _chart.Chart(runs, [LOSS, ACCURACY]).figure().axes
    assert accuracy.get_title() == "accuracy (mean of 2)"
    assert [len(line.get_xdata()) for line in accuracy.lines] == [2, 2, 1, 1]
    assert [text.get_text() for text in loss.texts] == ["inf at 0"]


def test_the_command_draws_a_real_log():
    Path("net").write_text(ONE_WEIGHT)
    Path("solver").write_text('net: "net" lr_policy: "fixed" base_lr: 0.1 max_iter: 30 display: 1')
    Path("$real_.log").write_text(run(CAFFE, "train", "-solver=solver", "-logtostderr").stderr)
    write_log("a.log", [0, 10, 20])
    run(CAFFE, "plot", "$real_.log")
    assert len(np.unique(np.asarray(Image.open("plot.png").convert("L")))) > 10
    command("plot", "$real_.log", "a.log", "--output=both.svg", "--axis=time", "--show=aux,lr")
    picture = Path("both.svg").read_text()
    for text in ("aux", "learning rate", "seconds", "$real_: training", "a: test net #1"):
        assert f"<!-- {text} -->" in picture


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent.log", "absent.log"),
        ("notes.txt", "notes.txt is no training log"),
        ("a.log --output a.log", "must end in .png"),
        ("a.log --show acuracy", 'no "acuracy"; they have accuracy, '),
        ("a.log --labels x,y", "give 1 different"),
    ],
)
def test_bad_input_is_one_line(words, message):
    write_log("a.log", [0])
    Path("notes.txt").write_text("hello")
    (line,) = refusal("plot", *words.split()).splitlines()
    assert line.startswith("caffe plot: ")
    assert message in line
    assert not Path("plot.png").exists()


def test_a_picture_is_replaced_but_a_log_is_not():
    write_log("a.log", [0, 10])
    for _ in range(2):
        command("plot", "a.log", "--output", "a.svg")
    write_log("b.png", [0, 10])
    before = Path("b.png").read_bytes()
    assert "is not a picture" in refusal("plot", "a.log", "--output", "b.png")
    assert Path("b.png").read_bytes() == before
