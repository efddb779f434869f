"""PyTorch as a peer: channels-last, autotuned, fused SGD, and a batch that stays on the device.

On a GPU it runs under torch.compile with CUDA graphs, and with frozen weights for inference.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo.callback
import torch._functorch.config
import torch._inductor.config

import caffe

from ..case import Case
from ..program import DECAY, MOMENTUM, RATE
from .runner import Runner
from .torch_model import Model

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def device_of(gpu: int | None) -> Any:
    if gpu is None:
        return torch.device("cpu")
    torch.cuda.set_device(gpu)
    return torch.device("cuda", gpu)


def allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = allowed
    torch.backends.cuda.matmul.allow_tf32 = allowed


def _compiled(function: Any, wait_for_turn: Callable[[], None]) -> Any:
    """Compiles both directions at the first call, and waits before it runs or tunes a kernel."""
    torch._functorch.config.force_non_lazy_backward_lowering = True
    torch._dynamo.callback.on_compile_end(lambda *_: wait_for_turn())
    return torch.compile(function, mode="reduce-overhead", fullgraph=True)


def prepare(
    case: Case, precision: str, compile_it: bool, wait_for_turn: Callable[[], None]
) -> Runner:
    net, device = case.load(), device_of(case.gpu)
    torch.backends.cudnn.benchmark = True
    allow_tf32(precision != "fp32")
    training = case.job == "training"
    weights = caffe.Net(
        net.with_batch(1).for_inference(), caffe.TEST, weights=None if training else case.weights
    )
    model = Model(net, weights).to(device, memory_format=torch.channels_last)
    images = torch.randn(net.shape, device=device).to(memory_format=torch.channels_last)

    def finished(function: Any) -> Any:
        if compile_it:
            return _compiled(function, wait_for_turn)
        wait_for_turn()
        return function

    if training:
        labels = torch.randint(net.classes(), net.shape[:1], device=device)
        sgd = torch.optim.SGD(
            model.parameters(), lr=RATE, momentum=MOMENTUM, weight_decay=DECAY, fused=True
        )
        scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")

        def mixed_loss(batch: torch.Tensor) -> torch.Tensor:
            with torch.autocast(device.type, DTYPES.get(precision), enabled=precision in DTYPES):
                return model.loss(batch, labels)

        loss = finished(mixed_loss)

        def step() -> None:
            sgd.zero_grad()
            scaler.scale(loss(images)).backward()
            scaler.step(sgd)
            scaler.update()
    else:
        torch.set_grad_enabled(False)
        torch._inductor.config.freezing = True
        dtype = DTYPES.get(precision, torch.float32)
        images, predict = images.to(dtype), finished(model.eval().to(dtype))

        def step() -> None:
            predict(images)

    name = "torch.compile" if compile_it else "PyTorch"
    if case.gpu is None:
        return Runner(name, torch.__version__, step)
    return Runner(
        name, torch.__version__, step, torch.cuda.synchronize, torch.cuda.max_memory_allocated
    )
