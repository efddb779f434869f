"""The progress bar, on a pseudo-terminal, and TensorBoard's events."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest
from google.protobuf import empty_pb2
from google.protobuf.unknown_fields import UnknownFieldSet

import caffe
from support import BUILD, ONE_WEIGHT, run

CAFFE = BUILD / "tools/caffe"
SOLVER = """net: "net" lr_policy: "fixed" base_lr: 0.5 snapshot_prefix: "run"
            test_iter: 2 test_interval: 4 display: 2 """
ENDLESS = 'net: "net" lr_policy: "fixed" base_lr: 0.5 snapshot_prefix: "run" max_iter: 2000000000'
ESCAPE = r"\x1b\[[?\d]*[A-Za-z]"


@pytest.fixture(autouse=True)
def project(fresh_state):
    Path("net").write_text(ONE_WEIGHT.replace("dim: 1 dim: 1", "dim: 1 dim: 1 dim: 1 dim: 1", 1))
    Path("solver").write_text(SOLVER + "max_iter: 8")


class Terminal:
    """`caffe train` with a terminal for its stderr."""

    def __init__(self, *flags, **variables):
        self.screen, line = os.openpty()
        self.resize(100)
        env = {k: v for k, v in os.environ.items() if not k.startswith(("GLOG_", "NO_COLOR"))}
        env |= {"TERM": "xterm", "LC_ALL": "C.UTF-8"} | variables
        words = [CAFFE, "train", "--solver=solver", "--log_dir=.", *flags]
        self.process = subprocess.Popen(words, stderr=line, env=env)
        os.close(line)
        self.output = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)

    def resize(self, columns):
        fcntl.ioctl(self.screen, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))

    def read(self):
        assert select.select([self.screen], [], [], 120)[0], self.output[-2000:]
        self.output += os.read(self.screen, 1 << 16)

    def await_bar(self, holds):
        start = len(self.output)
        for _ in range(1200):
            self.read()
            drawn = re.findall(r"\[\?7l(.*?)\x1b\[J", self.output[start:].decode(errors="replace"))
            if drawn and holds(bar := re.sub(ESCAPE, "", drawn[-1])):
                return bar
        pytest.fail(f"no such bar in {self.output[-2000:]}")

    def lines(self, status=0):
        """Those that stay on the screen, once the program has ended."""
        with contextlib.suppress(OSError):  # The other end has been closed.
            while True:
                self.read()
        assert self.process.wait() == status, self.output[-2000:]
        text = re.sub(r"\r\x1b\[K\r\n.*?\r\x1b\[A", "", self.output.decode())
        return [line for line in re.split(r"[\r\n]", re.sub(ESCAPE, "", text)) if line]


def messages(log):
    """From the start of training on, without times."""
    lines = re.findall(r"(?m)^I\d{4} [^\]]*\] (.*?)\r?$", log[log.index("Starting Optimization") :])
    return [re.sub(r"\(.* iter/s.*\)|in use: .*", "", line) for line in lines]


def test_results_stay_on_the_screen_and_the_log_is_whole(device):
    flags = ["--gpu=0"] if device == "gpu" else []
    with Terminal(*flags) as terminal:
        lines = terminal.lines()
    assert [line.split("; training loss")[0] for line in lines if line.startswith("Test")] == [
        "Test at 0: loss 4.5000",
        "Test at 4: loss 0.0176",
        "Test at 8: loss 6.87e-05",
    ]
    assert "Snapshotting to binary proto file run_iter_8.caffemodel" in lines
    assert lines[-1].startswith("Done at iteration 8 after ")
    assert not any("solver.cpp" in line for line in lines)

    Path("run_iter_8.caffemodel").unlink()
    Path("run_iter_8.solverstate").unlink()
    piped = run(CAFFE, "train", "--solver=solver", "--log_dir=.", *flags).stderr
    assert "\x1b" not in piped
    assert messages(Path(lines[0].removeprefix("Log: ")).read_text()) == messages(piped)


def test_the_bar_fits_and_a_stopped_run_resumes(device):
    Path("solver").write_text(ENDLESS)
    flags = ["--resume", *(["--gpu=0"] if device == "gpu" else [])]
    with Terminal(*flags, NO_COLOR="1") as terminal:
        bar = terminal.await_bar(lambda bar: "left" in bar)
        assert re.match(r" +0% ─+ +[\d,]+/2,000,000,000 +[\d,.]+ images/s  loss .* left$", bar)
        terminal.resize(40)
        assert "loss" in terminal.await_bar(lambda bar: len(bar) < 40)
        terminal.resize(6)
        assert terminal.await_bar(lambda bar: len(bar) < 6) == "  0%"
        terminal.process.send_signal(signal.SIGINT)
        stopped = re.match(r"Stopped at iteration ([\d,]+) of 2,000,000,000", terminal.lines()[-1])
        assert not re.search(rb"\x1b\[\d*m", terminal.output)
    done = int(stopped[1].replace(",", ""))

    Path("solver").write_text(ENDLESS.replace("2000000000", str(done + 1)))
    with Terminal(*flags, LC_ALL="C") as terminal:
        lines = terminal.lines()
    assert f"Resuming from run_iter_{done}.solverstate" in lines
    assert lines[-1].startswith(f"Done at iteration {done + 1:,} ")
    assert terminal.output.isascii()


def test_warnings_and_errors_reach_the_screen():
    Path("run_iter_4.solverstate").write_text("damaged")
    Path("run_iter_4.caffemodel").write_text("damaged")
    Path("solver").write_text(SOLVER.replace("0.5", "1e30") + "max_iter: 8")
    with Terminal("--resume") as terminal:
        lines = terminal.lines(status=1)
    assert any(line.startswith("Warning: Passing over run_iter_4") for line in lines)
    assert "training has diverged" in lines[-1]


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (["--progress=log"], {"CAFFE_PROGRESS": "bar"}),
        (["--logtostderr"], {}),
        (["--alsologtostderr"], {}),
        ([], {"CAFFE_PROGRESS": "log"}),
        ([], {"TERM": "dumb"}),
    ],
)
def test_a_terminal_can_have_the_log(flags, variables):
    with Terminal(*flags, **variables) as terminal:
        assert any(line.endswith("] Iteration 2, lr = 0.5") for line in terminal.lines())
    assert b"\x1b" not in terminal.output


def test_a_pipe_can_have_the_results_alone():
    train = [CAFFE, "train", "--solver=solver", "--log_dir=."]
    shown = run(*train, "--progress=bar").stderr
    assert "\nTest at 0: loss 4.5000\n" in shown
    assert "\x1b" not in shown
    assert '"ba" is not auto, bar or log' in run(*train, "--progress=ba", status=1).stderr
    assert "logtostderr" in run(*train, "--progress=bar", "--logtostderr", status=1).stderr


def crc32c(data):
    crc = 0xFFFFFFFF
    for bit in (byte >> place & 1 for byte in data for place in range(8)):
        crc = crc >> 1 ^ (0x82F63B78 if (crc ^ bit) & 1 else 0)
    return crc ^ 0xFFFFFFFF


def fields(message):
    unknown = UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [(field.field_number, field.data) for field in unknown]


def read_events(path):
    """(step, "version" or "start" or the scalars by tag) for each record."""
    data, events = path.read_bytes(), []

    def take(size):
        nonlocal data
        part, (check,), data = data[:size], struct.unpack_from("<I", data, size), data[size + 4 :]
        crc = crc32c(part)
        assert check == ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
        return part

    while data:
        event = dict(fields(take(*struct.unpack("<Q", take(8)))))
        values = [dict(fields(value)) for _, value in fields(event.get(5, b""))]
        scalars = {v[1].decode(): struct.unpack("f", struct.pack("I", v[2]))[0] for v in values}
        events.append((event[2], "version" if 3 in event else "start" if 7 in event else scalars))
    return events


def series(events, tag):
    return [(step, what[tag]) for step, what in events if isinstance(what, dict) and tag in what]


def test_events_hold_what_the_log_shows(device):
    assert crc32c(b"123456789") == 0xE3069283
    Path("solver").write_text(SOLVER + 'test_iter: 1 max_iter: 8 snapshot: 4 tensorboard_dir: "no"')
    train = [CAFFE, "train", "--solver=solver", "-logtostderr", "--tensorboard_dir=runs/a"]
    train += ["--gpu=0"] if device == "gpu" else []
    run(*train)
    run(*train, "--snapshot=run_iter_4.solverstate")
    first, resumed = map(read_events, sorted(Path("runs/a").glob("events.out.tfevents.*")))

    losses = [(step, 4.5 / 4**step) for step in range(0, 9, 2)]
    assert first[:2] == [(0, "version"), (0, "start")]
    assert series(first, "solver/loss") == losses
    assert series(first, "train/loss") == losses[:-1]
    assert series(first, "test/loss") == series(first, "test_1/loss") == losses[::2]
    assert series(first, "solver/learning_rate") == [(step, 0.5) for step in range(0, 8, 2)]
    assert resumed[1] == (4, "start")
    assert series(resumed, "solver/loss") == losses[2:]
    assert not Path("no").exists()


def test_steps_from_python_write_one_run_of_events():
    solver = caffe.get_solver(SOLVER + 'tensorboard_dir: "events"')
    for _ in range(3):
        solver.step(1)
    solver.snapshot()
    solver.step(2)
    solver.restore("run_iter_3.solverstate")
    solver.step(2)
    (events,) = map(read_events, Path("events").iterdir())
    assert [step for step, what in events if what == "start"] == [0, 3]
    assert [step for step, _ in series(events, "train/loss")] == [0, 2, 4, 4]

    with pytest.raises(caffe.FileError, match="TensorBoard's events in net/a: Not a directory"):
        caffe.get_solver(SOLVER + 'tensorboard_dir: "net/a"').step(1)
