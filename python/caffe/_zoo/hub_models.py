"""Makes a model's folder from the files that timm or transformers publish on Hugging Face."""

import re
from pathlib import Path

from google.protobuf import text_format

from .._command_line import say
from .._errors import Error, FileError
from .._files import write_whole
from ..proto.caffe_pb2 import TEST, TRAIN, LayerParameter, NetParameter
from . import families, store, torch_weights
from .download import digest_of, from_hub
from .families.writer import FEATURES, Writer
from .hub_config import Config, read_config
from .store import DEPLOY, LABELS, TRAIN_VAL, WEIGHTS


def is_name(model: str) -> bool:
    """Whether it names a model, and no file. With any owner, a mistyped path would be sent out."""
    named = re.fullmatch(r"(timm|facebook|google)/\w[\w.-]*", model)
    return named is not None and not Path(model).exists()


def _deploy(name: str, config: Config, family: families.Family, net: Writer) -> NetParameter:
    images = net.add("data", "Input", outputs=config.shape[0], shape={"dim": [1, *config.shape]})
    try:
        scores = family(net, images)
    except (FileError, ValueError) as error:
        raise FileError(f"{name}: {error}") from None
    if FEATURES not in net.spec.tops:
        net.add("prob", "Softmax", scores)
    deploy = net.spec.to_proto()
    deploy.name = name
    return deploy


def _train_val(deploy: NetParameter, config: Config) -> NetParameter:
    net = NetParameter(name=deploy.name)
    for phase, database in ((TRAIN, "train_lmdb"), (TEST, "val_lmdb")):
        layer = net.layer.add(name="data", type="Data", top=["data", "label"])
        layer.include.add(phase=phase)
        layer.transform_param.CopyFrom(config.transform)
        layer.transform_param.force_color = config.shape[0] == 3
        layer.transform_param.mirror = layer.data_param.shuffle = phase == TRAIN
        layer.data_param.source, layer.data_param.backend = database, layer.data_param.LMDB
        layer.data_param.batch_size = 50
    if deploy.layer[-1].name == FEATURES:
        net.layer.extend(deploy.layer[1:])
        return net
    net.layer.extend(deploy.layer[1:-1])
    both = [*deploy.layer[-1].bottom, "label"]
    net.layer.append(LayerParameter(name="loss", type="SoftmaxWithLoss", bottom=both, top=["loss"]))
    accuracy = net.layer.add(name="accuracy", type="Accuracy", bottom=both, top=["accuracy"])
    accuracy.include.add(phase=TEST)
    return net


def _sums(folder: Path) -> bytes:
    files = (folder / name for name in (DEPLOY, TRAIN_VAL, WEIGHTS))
    return " ".join(digest_of(file) if file.is_file() else "-" for file in files).encode()


def get(name: str, source: Path | None = None) -> Path:
    """Returns its folder in the cache. Only if that is not whole does it fetch anything.

    Args:
        source: A folder with its JSON files and model.safetensors, in place of a download.
    """

    def published(file: str) -> Path:
        if source is None:
            say(f"Fetching {file} of {name} from Hugging Face")
            return from_hub(name, file)
        if not (source / file).is_file():
            raise FileError(f"{source} holds no {file}")
        return source / file

    folder = store.cache_root() / name
    sums = folder / ".sums"
    if source is None and sums.is_file() and sums.read_bytes() == _sums(folder):
        return folder
    config = read_config(published)
    if config.family is None:
        raise Error(
            f"{name} is {config.architecture}, and the zoo builds only {families.NAMES}. Export it "
            "with torch.onnx.export, and give that file to `caffe import`"
        )
    tensors = torch_weights.read_floats(published("model.safetensors"))
    deploy = _deploy(name, config, config.family, Writer(tensors))
    folder.mkdir(parents=True, exist_ok=True)
    for file, net in ((DEPLOY, deploy), (TRAIN_VAL, _train_val(deploy, config))):
        write_whole(folder / file, text_format.MessageToString(net).encode())
    torch_weights.convert(tensors, folder / DEPLOY, folder / WEIGHTS)
    if config.labels:
        write_whole(folder / LABELS, "".join(f"{label}\n" for label in config.labels).encode())
    elif config.has_imagenet_labels:
        store.get_imagenet_labels(folder, source)
    write_whole(sums, _sums(folder))
    return folder
