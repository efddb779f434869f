"""--trace, without ranks."""

import itertools
import json

import pytest

from support import BUILD, ONE_WEIGHT, run


@pytest.mark.parametrize("command", ["time", "train"])
def test_a_trace_holds_one_step(command, device, tmp_path):
    (tmp_path / "net").write_text(ONE_WEIGHT.replace('name: "fc"', r'name: "f\"c"'))
    (tmp_path / "solver").write_text('net: "net" lr_policy: "fixed" base_lr: 0.1 max_iter: 30')
    flags = ["--model=net"] if command == "time" else ["--solver=solver"]
    flags += ["--gpu=0"] if device == "gpu" else []
    run(BUILD / "tools/caffe", command, *flags, "--trace=trace.json", "--logtostderr")

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    names = [span["name"] for span in spans]
    assert names.count('f"c: InnerProduct') == names.count('f"c: InnerProductWeightGrad') == 1
    assert names.count("update") == (command == "train")
    for earlier, later in itertools.combinations(spans, 2):
        if earlier["tid"] == later["tid"]:
            assert earlier["ts"] + earlier["dur"] <= later["ts"] + 0.01
