"""`caffe zoo`, against a server of the test's own."""

import dataclasses
import hashlib
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe._zoo import cards, store, torch_weights
from caffe._zoo.download import Remote
from support import assert_close, random, run
from zoo_support import DEPLOY, TRAIN_VAL, command, refusal

CONTENTS = np.random.default_rng(0).bytes(50_000)
WEIGHTS, COMMIT = Path("model/w.caffemodel"), "a" * 40


class Handler(BaseHTTPRequestHandler):
    """Answers as Hugging Face does too."""

    def do_HEAD(self):
        server = self.server
        server.requests.append((self.command, self.path, self.headers["Authorization"]))
        self.send_response(server.statuses.pop(0) if server.statuses else 200)
        self.send_header("Content-Length", str(len(server.contents)))
        self.send_header("ETag", hashlib.sha1(server.contents).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Retry-After", "0")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(
            self.server.contents[: self.server.cuts.pop() if self.server.cuts else None]
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Its `statuses` are those of the next responses, and its `cuts` end them after some bytes."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("CAFFE_CACHE_DIR", str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.contents, server.requests, server.cuts, server.statuses = CONTENTS, [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        # Hugging Face's client reads these at its import, so its tests need new processes.
        for name in ("HF_HOME", "HF_HUB_CACHE"):
            monkeypatch.setenv(name, str(tmp_path / "hub"))
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "made-up")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        write_card(server)
        yield server
        server.shutdown()


def write_card(server, key="caffemodel_url"):
    Path("model").mkdir(exist_ok=True)
    digest = hashlib.sha1(server.contents).hexdigest()
    head = f"caffemodel: w.caffemodel\n{key}: {server.url}/w\nsha1: {digest}"
    Path("model/readme.md").write_text(f"---\n{head}\n---\nsha1: prose\n")
    Path("model/deploy.prototxt").write_text(DEPLOY)
    Path("model/train_val.prototxt").write_text(TRAIN_VAL)


def test_weights_are_downloaded_once(server, capsys):
    for _ in range(2):
        command("zoo", "get", "model")
        assert capsys.readouterr().out == f"{WEIGHTS}\n"
    assert WEIGHTS.read_bytes() == CONTENTS
    assert server.requests == [("GET", "/w", None)]


def test_a_terminal_shows_progress(server, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    command("zoo", "get", "model")
    assert "100%|" in capsys.readouterr().err


def test_a_broken_download_is_tried_again_and_leaves_nothing_behind(server):
    server.cuts = [10_000] * 3
    assert "cannot download" in refusal("zoo", "get", "model")
    assert sorted(os.listdir("model")) == ["deploy.prototxt", "readme.md", "train_val.prototxt"]
    server.cuts = [10_000]
    command("zoo", "get", "model")
    assert WEIGHTS.read_bytes() == CONTENTS


def test_another_file_is_refused(server):
    server.contents = b"<html>Please sign in</html>"
    assert "is not the published file: the sha1 of its 27 bytes" in refusal("zoo", "get", "model")
    assert not list(Path("model").glob("w.*"))


def test_a_users_own_weights_are_not_replaced(server):
    WEIGHTS.write_bytes(b"mine")
    assert "move it away" in refusal("zoo", "get", "model")
    assert WEIGHTS.read_bytes() == b"mine"


def test_the_cache_is_verified_and_mended(server):
    card = cards.read_card(Path("model"))
    weights = store.get_weights(card, store.cache_folder(card))
    assert weights == Path("cache/zoo/model/w.caffemodel").resolve()
    assert weights.with_name("deploy.prototxt").read_text() == DEPLOY
    weights.write_bytes(CONTENTS[::-1])
    assert store.get_weights(card, weights.parent).read_bytes() == CONTENTS


def test_a_local_folder_serves_in_place_of_the_server(server):
    Path("disk/deep").mkdir(parents=True)
    Path("disk/w.caffemodel").write_bytes(b"another")
    assert "disk holds no copy of" in refusal("zoo", "get", "model", "--source", "disk")
    Path("disk/deep/any name").write_bytes(CONTENTS)
    command("zoo", "get", "model", "--source", "disk")
    assert WEIGHTS.read_bytes() == Path("disk/deep/any name").read_bytes() == CONTENTS
    assert not server.requests


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\nsha1", "\nmd5", "has no checksum"),
        ("sha1: ", "sha1: 0", "not 40 hexadecimal digits"),
        ("http:", "file:", "not an http or https address"),
        ("w.caffemodel", "../w", "not the name of a file"),
        ("---", "", "names no weights"),
    ],
)
def test_a_wrong_readme_is_explained(server, old, new, message):
    readme = Path("model/readme.md")
    readme.write_text(readme.read_text().replace(old, new))
    assert message in refusal("zoo", "get", "model")


def test_the_list_and_a_wrong_name_show_the_names(server, capsys):
    command("zoo", "list")
    names = {line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]}
    assert names >= {"resnet18", "resnet50", "alexnet", "googlenet", "vgg16", "mobilenet"}
    assert "resnet18, resnet50" in refusal("zoo", "get", "resnet19")


def test_the_hub_gets_the_token_and_a_second_try_and_nothing_when_offline(server, monkeypatch):
    def get(status=0):
        return run(sys.executable, "-m", "caffe", "zoo", "get", "model", status=status).stderr

    path = f"/maker/net/resolve/{COMMIT}/w"
    readme = Path("model/readme.md")
    readme.write_text(
        readme.read_text().replace(f"{server.url}/w", f"https://huggingface.co{path}")
    )
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "cannot download" in get(status=1)
    assert not server.requests

    monkeypatch.delenv("HF_HUB_OFFLINE")
    server.statuses = [429]
    get()
    assert WEIGHTS.read_bytes() == CONTENTS
    assert server.requests == [(verb, path, "Bearer made-up") for verb in ("HEAD", "HEAD", "GET")]


def test_links_in_a_folder_lead_no_download_into_other_files(server):
    server.contents = encode(tiny_tensors())
    write_card(server, "safetensors_url")
    Path("notes").write_text("mine")
    Path("model/.w.caffemodel.sums").symlink_to("../notes")
    WEIGHTS.symlink_to("../new")
    assert "move it away" in refusal("zoo", "get", "model")
    WEIGHTS.unlink()
    command("zoo", "get", "model")
    assert Path("notes").read_text() == "mine" and not Path("new").exists()


def test_labels_are_in_the_order_of_their_numbers(server, monkeypatch, capsys):
    card = dataclasses.replace(cards.read_card(Path("model")), has_imagenet_labels=True)
    store.get_labels(card, card.folder)
    assert "numbers but no names" in capsys.readouterr().err
    server.contents = json.dumps({"id2label": {"1": "b", "0": "a, aa"}}).encode()
    remote = Remote(server.url, "sha256", hashlib.sha256(server.contents).hexdigest())
    monkeypatch.setattr(store, "_IMAGENET_LABELS", remote)
    store.get_labels(card, card.folder)
    assert Path("model/labels.txt").read_text() == "a, aa\nb\n"


def encode(tensors):
    head, body = {"__metadata__": {"format": "pt"}}, b""
    kinds = {"float32": "F32", "float16": "F16", "uint16": "BF16", "int64": "I64"}
    for name, values in tensors.items():
        offsets = [len(body), len(body) + values.nbytes]
        kind = kinds[values.dtype.name]
        head[name] = {"dtype": kind, "shape": values.shape, "data_offsets": offsets}
        body += values.tobytes()
    text = json.dumps(head).encode()
    return len(text).to_bytes(8, "little") + text + body


def tiny_tensors():
    shapes = {"conv.weight": (6, 3, 3, 3), "fc.weight": (5, 6), "fc.bias": (5,), "conv.bias": (6,)}
    shapes |= {f"bn.{part}": (6,) for part in ("weight", "bias", "running_mean", "running_var")}
    tensors = {name: random(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    tensors["bn.running_var"] **= 2
    return tensors | {"bn.num_batches_tracked": np.array(9)}


def test_converted_weights_compute_on_bgr_what_the_tensors_do_on_rgb(server):
    t = tiny_tensors()
    server.contents = encode(t)
    write_card(server, "safetensors_url")
    for _ in range(2):
        command("zoo", "get", "model")
    assert server.requests == [("GET", "/w", None)]
    assert [path.name for path in Path("model").glob("w.*")] == ["w.caffemodel"]

    rgb = random(3, 8, 8)
    windows = np.lib.stride_tricks.sliding_window_view(rgb, (3, 3), axis=(1, 2))
    x = np.einsum("chwij,ocij->hwo", windows, t["conv.weight"]) + t["conv.bias"]
    x = (x - t["bn.running_mean"]) / np.sqrt(t["bn.running_var"] + 1e-5)
    x = np.maximum(x * t["bn.weight"] + t["bn.bias"], 0).mean(axis=(0, 1))
    net = caffe.Net(DEPLOY, caffe.TEST, weights=WEIGHTS)
    got = net.forward(["fc"], data=rgb[None, ::-1])["fc"][0]
    assert_close(got, t["fc.weight"] @ x + t["fc.bias"], 1e-4)


def test_16_bit_floats_are_widened():
    Path("t").write_bytes(encode({"a": np.float16([1.5, -2]), "b": np.uint16([0x3FC0, 0xC000])}))
    assert [v.tolist() for v in torch_weights.read_floats(Path("t")).values()] == [[1.5, -2]] * 2


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (encode(tiny_tensors())[:-30], "not a whole safetensors file"),
        (b"\xff" * 99, "not a whole safetensors file"),
        (encode({}), "needs conv.weight"),
        (encode(tiny_tensors() | {"fc.bias": random(4)}), r"needs the shape \(5,\)"),
        (encode(tiny_tensors() | {"extra": random(4)}), "no layer for the tensor extra"),
    ],
    ids=["truncated", "noise", "missing", "shape", "extra"],
)
def test_tensors_that_do_not_fit_are_refused(contents, message):
    Path("t").write_bytes(contents)
    Path("deploy.prototxt").write_text(DEPLOY)
    with pytest.raises(caffe.FileError, match=message):
        torch_weights.convert(
            torch_weights.read_floats(Path("t")), Path("deploy.prototxt"), Path("out")
        )
    assert not Path("out").exists()
