"""The detection layers beside OpenCV 4's and torchvision's, where those are installed."""

from pathlib import Path

import numpy as np
import pytest

from box_formulas import decode, overlaps, run_layer
from support import assert_close
from test_annotated_data import BOXES, PHOTO, batch_of, write_scenes
from test_detections import (
    CLASSES,
    PRIORS,
    SSD_SETTINGS,
    detection_settings,
    proposal_inputs,
    ssd_inputs,
)
from test_multibox import IMAGES, MAPS, loss_net, problem


@pytest.fixture
def cv2():
    module = pytest.importorskip("cv2")
    if not hasattr(module.dnn, "readNetFromCaffe"):
        pytest.skip("this OpenCV reads no Caffe nets")
    return module


def by_opencv(cv2, layer_type, settings, **inputs):
    Path("net.prototxt").write_text(
        "".join(f'input: "{name}" ' for name in inputs)
        + f"""layer {{ name: "it" type: "{layer_type}" top: "it" {settings}
                       {" ".join(f'bottom: "{name}"' for name in inputs)} }}"""
    )
    net = cv2.dnn.readNetFromCaffe("net.prototxt")
    for name, values in inputs.items():
        net.setInput(np.float32(values), name)
    return net.forward()


@pytest.mark.parametrize("more", ["flip: true clip: false", "flip: false clip: true step: 7"])
def test_prior_box_beside_opencv(cv2, device, more):
    settings = f"""prior_box_param {{ min_size: 8 min_size: 20 max_size: 18 max_size: 45 offset: 0.4
        aspect_ratio: 2 aspect_ratio: 3 variance: 1 variance: 2 variance: 3 variance: 4 {more} }}"""
    assert_close(
        run_layer("PriorBox", settings, **MAPS), by_opencv(cv2, "PriorBox", settings, **MAPS)
    )


@pytest.mark.parametrize("changed", [SSD_SETTINGS[i] for i in (0, 1, 2, 4)])
def test_detection_output_beside_opencv(cv2, device, changed):
    nms = {"nms_threshold": 0.3}
    p = {"share_location": True, "background_label_id": 0, "code_type": "CORNER", "nms_param": nms}
    p |= {"keep_top_k": 200, "confidence_threshold": 0.05, **changed}
    settings, inputs = detection_settings(p).replace("True", "true"), ssd_inputs(p)
    got = run_layer("DetectionOutput", settings, **inputs)[0, 0]
    if p.get("variance_encoded_in_target"):
        inputs["priors"] = inputs["priors"][:, :1]
    want = by_opencv(cv2, "DetectionOutput", settings, **inputs)[0, 0]
    # OpenCV pads its rows, and does not group them by class.
    assert_close(got, sorted(want[want[:, 2] > 0].tolist(), key=lambda row: row[:2]))


def test_proposal_beside_opencv(cv2, device):
    """OpenCV keeps small boxes, and lists no more than it finds."""
    settings = """proposal_param { ratio: 0.5 ratio: 1 ratio: 2 scale: 8 scale: 16 scale: 32
                                   min_size: 0 pre_nms_topn: 300 post_nms_topn: 20 }"""
    inputs = proposal_inputs(1, [[190, 240, 1]])
    want = by_opencv(cv2, "Proposal", settings, **inputs)
    assert_close(run_layer("Proposal", settings, **inputs), want, 1e-3)


@pytest.mark.parametrize("mode", ["NEAREST", "LINEAR", "AREA", "CUBIC", "LANCZOS4"])
def test_filters_beside_opencv(cv2, device, mode):
    write_scenes((PHOTO, BOXES))
    for height, width in ((7, 13), (47, 64), (10, 15)):
        settings = f"resize_param {{ height: {height} width: {width} interp_mode: {mode} }}"
        want = cv2.resize(PHOTO, (width, height), interpolation=getattr(cv2, f"INTER_{mode}"))
        assert np.abs(batch_of(settings)[0][0] - want).max() <= 1


def test_suppression_beside_torchvision(device):
    torch, vision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    inputs = ssd_inputs({}, images=1)
    priors, variances = inputs["priors"].reshape(2, -1, 4)
    boxes = decode("CORNER", priors, inputs["offsets"].reshape(-1, 4) * variances)
    want = []
    for c, scores in enumerate(inputs["scores"].reshape(PRIORS, CLASSES).T[1:], 1):
        kept = vision.ops.nms(torch.tensor(boxes), torch.tensor(scores), 0.3).numpy()
        want += [[0, c, scores[i], *boxes[i]] for i in kept]
    assert_close(run_layer("DetectionOutput", detection_settings({}), **inputs)[0, 0], want)


def test_loss_and_gradients_beside_torchvision(device):
    torch = pytest.importorskip("torch")
    ssd = pytest.importorskip("torchvision.models.detection.ssd")
    inputs = problem({}, objects=5)
    rows, priors = inputs["objects"][0, 0], inputs["priors"][0, 0].reshape(-1, 4)
    model = ssd.SSD(
        torch.nn.Identity(), None, (1, 1), CLASSES, head=torch.nn.Identity(), positive_fraction=0.25
    )
    model.box_coder.weights = tuple(1 / inputs["priors"][0, 1, :4])
    heads = {
        key: torch.tensor(inputs[name].reshape(IMAGES, len(priors), -1), requires_grad=True)
        for key, name in (("bbox_regression", "offsets"), ("cls_logits", "scores"))
    }
    targets, matches = [], []
    for own in (rows[rows[:, 0] == n] for n in range(IMAGES)):
        boxes = torch.tensor(own[:, 3:7]).double()
        targets.append({"boxes": boxes, "labels": torch.tensor(own[:, 1]).long()})
        table = torch.tensor(overlaps(own[:, 3:7], priors))
        matches.append(model.proposal_matcher(table) if len(own) else torch.full([len(priors)], -1))
    anchors = [torch.tensor(priors)] * IMAGES
    want = sum(model.compute_loss(targets, heads, anchors, matches).values())
    want.backward()

    net = loss_net({"code_type": "CENTER_SIZE"}, inputs)
    net.backward()
    assert_close(net.blobs["out0"].data, want.item(), 1e-4)
    for name, head in zip(("offsets", "scores"), heads.values(), strict=True):
        assert_close(net.blobs[name].diff, head.grad.reshape(IMAGES, -1).numpy(), 1e-4)
