"""For tests that build projects against the package which the fixture `prefix` installs."""

import os
import re
import shutil
import subprocess

import pytest

from support import BUILD

CACHE = (BUILD / "CMakeCache.txt").read_text() if (BUILD / "CMakeCache.txt").exists() else ""
needs_cmake = pytest.mark.skipif(
    not (shutil.which("cmake") and CACHE) or bool(re.search(r"(?m)^SANITIZE:STRING=\w", CACHE)),
    reason="needs cmake, and an ordinary build that was made on this machine",
)


def run(*command, status=0, **variables):
    """Runs a command that learns nothing of the checkout from its environment."""
    hidden = ("PYTHONPATH", "DESTDIR", "MAKEFLAGS", "PYTHONDONTWRITEBYTECODE")
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    env.update({name: str(value) for name, value in variables.items()})
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-3000:]
    return done


def build_project(source, folder, *settings):
    log = run("cmake", "-S", source, "-B", folder, *settings).stdout
    run("cmake", "--build", folder, "--parallel", "2")
    return log


def classifier_layers(conv_std):
    """The layers of a small net from the blob "data" to seven probabilities."""
    return """\
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param {
        num_output: 4 kernel_size: 3 weight_filler { type: "gaussian" std: STD } } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
        inner_product_param { num_output: 7 weight_filler { type: "gaussian" std: 0.1 } } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
""".replace("STD", str(conv_std))
