import csv
import sys
from pathlib import Path

import pytest

from support import MLP, ONE_WEIGHT, ROOT, run

EXTRA = ROOT / "tools" / "extra"
LOG = """\
I1231 23:59:50.000000 7 net.cpp:1] Initializing net from parameters:
name: "Iteration 5"
I1231 23:59:58.000000 7 solver.cpp:1] Solving Tiny
I1231 23:59:58.500000 7 solver.cpp:1] Iteration 0, Testing net (#0)
I1231 23:59:59.000000 7 solver.cpp:1]     Test net output #0: loss = 2.5 (* 1 = 2.5 loss)
I1231 23:59:59.000000 7 solver.cpp:1]     Test net output #1: top/accuracy = 0.125
I1231 23:59:59.500000 7 solver.cpp:1] Iteration 0 (0 iter/s, 1s/10 iters), loss = 3
I1231 23:59:59.500000 7 solver.cpp:1]     Train net output #0: pair = 1
I1231 23:59:59.500000 7 solver.cpp:1]     Train net output #1: pair = 2
I1231 23:59:59.500000 7 solver.cpp:1] Iteration 0, lr = 0.1
I0101 00:00:02.000000 7 solver.cpp:1] Iteration 10 (4 iter/s, 2.5s/10 iters), loss = 1e-05
I0101 00:00:02.000000 7 solver.cpp:1]     Train net output #0: pair = -nan
I0101 00:00:02.000000 7 solver.cpp:1]     Train net output #1: pair = -4e+02
I0101 00:00:02.000000 7 solver.cpp:1] Iteration 10, lr = 0.01
"""


@pytest.fixture(autouse=True)
def log(fresh_state):
    Path("run.log").write_text(LOG)


def lines(name):
    return Path(name).read_text().splitlines()


def test_parse_log():
    run(EXTRA / "parse_log.py", "run.log", ".", "--delimiter=;")
    assert lines("run.log.train") == [
        "NumIters;Seconds;LearningRate;pair;pair_2",
        "0.0;1.5;0.1;1.0;2.0",
        "10.0;4.0;0.01;nan;-400.0",
    ]
    assert lines("run.log.test")[1:] == ["0.0;1.0;0.1;2.5;0.125"]


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        ("parse_log.py", ["run.log", "."]),
        ("parse_log.py", ["run.log", ".", "--plain"]),
        ("extract_seconds.py", ["run.log", "run.log.train"]),
    ],
)
def test_a_full_disk_leaves_the_earlier_table(script, arguments):
    Path("run.log.train").write_text("earlier")
    done = run("prlimit", "--fsize=10", sys.executable, "-B", EXTRA / script, *arguments, status=1)
    assert "run.log.train" in done.stderr
    assert lines("run.log.train") == ["earlier"]
    assert len(list(Path().iterdir())) == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_parse_log_reads_what_windows_saves(encoding):
    Path("saved.log").write_text(LOG, encoding=encoding, newline="\r\n")
    for name in ("run.log", "saved.log"):
        run(EXTRA / "parse_log.py", name, ".")
    assert lines("saved.log.train") == lines("run.log.train")


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("=1+1", "'=1+1"),
        ("@x", "'@x"),
        ('a,"b', 'a,"b'),
        ("Seconds", "Seconds_2"),
        ("a\fb", "a\fb"),
    ],
)
def test_names_stay_text_in_the_table(name, column):
    Path("run.log").write_text(LOG.replace("top/accuracy", name))
    run(EXTRA / "parse_log.py", "run.log", ".")
    with open("run.log.test", newline="") as table:
        (row,) = csv.DictReader(table)
    assert (row[column], row["Seconds"]) == ("0.125", "1.0")


def test_parse_log_sh():
    run(EXTRA / "parse_log.sh", "run.log")
    assert lines("run.log.train")[1:] == ["0 1.500000 3 0.1", "10 4.000000 1e-05 0.01"]
    assert lines("run.log.test") == ["#Iters Seconds TestAccuracy TestLoss", "0 1.000000 0.125 2.5"]


def test_parse_log_reads_what_a_solver_writes():
    settings = 'base_lr: 0.5 lr_policy: "step" gamma: 0.5 stepsize: 1 display: 1'
    script = f"import caffe; caffe.get_solver({settings!r}, net={ONE_WEIGHT!r}).step(2)"
    Path("real.log").write_text(run("-c", script).stderr)
    run(EXTRA / "parse_log.py", "real.log", ".")
    rows = csv.DictReader(lines("real.log.train"))
    assert [(row["LearningRate"], row["loss"]) for row in rows] == [
        ("0.5", "4.5"),
        ("0.25", "1.125"),
    ]


def test_other_text_is_refused():
    Path("notes").write_text("hello\n")
    assert "no training log" in run(EXTRA / "parse_log.py", "notes", ".", status=1).stderr


def test_extract_seconds():
    run(EXTRA / "extract_seconds.py", "run.log", "seconds")
    assert list(map(float, lines("seconds"))) == [0.5, 1.5, 1.5, 4, 4]


def test_plot():
    pytest.importorskip("matplotlib")
    run(EXTRA / "plot_training_log.py", 7, "chart.svg", "run.log")
    assert "Train loss vs. Seconds" in Path("chart.svg").read_text()


def test_summarize():
    Path("net.prototxt").write_text(MLP)
    rows = run(EXTRA / "summarize.py", "net.prototxt").stdout.splitlines()
    assert len(rows) == 4
    assert rows[1].split() == ["fc1", "InnerProduct", "x", "->", "hidden", "outputs:", "4"]
