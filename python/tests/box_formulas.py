"""The detection layers' definitions in plain NumPy, and a way to run one layer."""

import numpy as np

import caffe


def layer_net(layer_type, settings, tops=1, **inputs):
    """A net of one layer, after a forward pass. Its tops are "out0", "out1" and so on."""
    shapes = " ".join(f"shape {{ dim: {list(np.shape(x))} }}" for x in inputs.values())
    net = caffe.Net(
        f"""force_backward: true
        layer {{ name: "in" type: "Input" {" ".join(f'top: "{name}"' for name in inputs)}
                 input_param {{ {shapes} }} }}
        layer {{ name: "it" type: "{layer_type}" {" ".join(f'bottom: "{name}"' for name in inputs)}
                 {" ".join(f'top: "out{i}"' for i in range(tops))} {settings} }}""",
        caffe.TEST,
    )
    for name, values in inputs.items():
        net.blobs[name].data[...] = values
    net.forward()
    return net


def run_layer(layer_type, settings, **inputs):
    return layer_net(layer_type, settings, **inputs).blobs["out0"].data.copy()


def as_text(settings):
    """{"a": True, "b": {"c": 1}} as a prototxt has it."""
    return " ".join(
        f"{name} {{ {as_text(value)} }}" if isinstance(value, dict) else f"{name}: {value}"
        for name, value in settings.items()
    )


def random_boxes(random, count, sides=(0.1, 0.5)):
    centres, sizes = random.uniform(0.1, 0.9, (count, 2)), random.uniform(*sides, (count, 2))
    return np.hstack([centres - sizes / 2, centres + sizes / 2]).astype(np.float32)


def random_priors(random, count):
    variances = np.tile([0.1, 0.15, 0.2, 0.25], (count, 1))
    return np.stack([random_boxes(random, count), variances]).reshape(1, 2, -1)


def overlaps(a, b, margin=0):
    """Intersection over union, len(a) x len(b)."""
    a, b = np.asarray(a, float)[:, None], np.asarray(b, float)[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]) + margin
    shared = sides.clip(0).prod(-1)
    areas = [(x[..., 2:] - x[..., :2] + margin).clip(0).prod(-1) for x in (a, b)]
    return shared / np.maximum(areas[0] + areas[1] - shared, 1e-30)


def decode(code, priors, offsets):
    size = priors[:, 2:] - priors[:, :2]
    if code != "CENTER_SIZE":
        return priors + offsets * (np.tile(size, 2) if code == "CORNER_SIZE" else 1)
    centre = priors[:, :2] + size * (0.5 + offsets[:, :2])
    half = size * np.exp(offsets[:, 2:]) / 2
    return np.hstack([centre - half, centre + half])


def encode(code, priors, boxes):
    size = priors[:, 2:] - priors[:, :2]
    if code != "CENTER_SIZE":
        return (boxes - priors) / (np.tile(size, 2) if code == "CORNER_SIZE" else 1)
    moved = (boxes[:, :2] + boxes[:, 2:] - priors[:, :2] - priors[:, 2:]) / 2
    return np.hstack([moved / size, np.log((boxes[:, 2:] - boxes[:, :2]) / size)])


def suppress(boxes, scores, threshold, top_k=None, eta=1, margin=0):
    """The indices that stay, from the best down."""
    kept = []
    for i in np.argsort(-scores, kind="stable")[:top_k]:
        if not kept or overlaps(boxes[[i]], boxes[kept], margin).max() <= threshold:
            kept.append(i)
            threshold *= eta if threshold > 0.5 else 1
    return kept


def average_precision(scores, right, objects, version):
    hits = np.asarray(right, float)[np.argsort(-np.asarray(scores), kind="stable")]
    precision, found = hits.cumsum() / (1 + np.arange(len(hits))), hits.cumsum()
    if version == "11point":
        return np.mean([precision[10 * found >= t * objects].max(initial=0) for t in range(11)])
    if version == "MaxIntegral":
        precision = np.maximum.accumulate(precision[::-1])[::-1]
    return (precision * hits).sum() / objects
