"""`caffe --help`, and how the program hands commands over to Python."""

import re
import sys
from pathlib import Path

import pytest

from caffe import _commands
from support import BUILD, run

CAFFE = BUILD / "tools/caffe"


def examples():
    return re.findall(r"(?m)^ +\$ caffe (\w+)(.*)$", run(CAFFE, "--help", status=1).stdout)


def test_each_example_uses_flags_that_its_command_lists():
    in_python = {
        path.stem.rstrip("_") for path in Path(_commands.__file__).parent.glob("[a-z]*.py")
    }
    assert in_python | {"train", "test", "time", "summary"} <= dict(examples()).keys()
    for command, example in examples():
        own = run(CAFFE, command, "--help", status=0 if command in in_python else 1).stdout
        assert f"sage: caffe {command}" in own
        for flag in re.findall(r"--\w+", example):
            assert re.search(rf"(?m)^ +{flag}\b", own), f"{command} has no {flag}"


@pytest.mark.parametrize("words", ["train --help", "help train", "train -h", "--gpu 0 train -help"])
def test_a_command_lists_only_its_own_flags(words):
    flags = re.findall(r"(?m)^  --(\w+)$", run(CAFFE, *words.split(), status=1).stdout)
    assert {"solver", "gpu", "progress"} <= set(flags)
    assert not {"model", "against", "flagfile"} & set(flags)


def test_a_value_is_not_taken_for_a_command():
    assert "plot: " in run(CAFFE, "--model", "plot", "time", "-logtostderr", status=1).stderr
    assert "caffe plot: --smooth is 0" in run(CAFFE, "-smooth", "0", "plot", "a", status=1).stderr


def test_files_in_the_working_folder_are_not_imported():
    Path("argparse.py").write_text("raise SystemExit('imported')")
    assert "--output" in run(CAFFE, "plot", "--help").stdout


def test_caffe_python_chooses_the_interpreter(monkeypatch):
    script = Path("python").absolute()
    script.write_text(f'#!/bin/sh\necho "$4"\nexec "{sys.executable}" -S "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("CAFFE_PYTHON", str(script))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    done = run(CAFFE, "plot", "a.log", status=1)
    assert Path(done.stdout.strip()).samefile(CAFFE)
    (line,) = done.stderr.splitlines()
    assert "cannot import caffe: No module named" in line

    script.unlink()
    assert f"cannot start {script}: No such file" in run(CAFFE, "plot", status=1).stderr
