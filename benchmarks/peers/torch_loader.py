"""Trains torchvision's ResNet-50 from a DataLoader, for the input-pipeline subcommand."""

import argparse
import time
from collections.abc import Callable

import torch
import torchvision
from torchvision import transforms


def make_step(device: str, compiled: bool) -> Callable[[torch.Tensor, torch.Tensor], None]:
    """Bytes cross the bus, and are normalised on the device, which spares the workers."""
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, 0.9, weight_decay=1e-4, fused=True)
    mean = torch.tensor([123.7, 116.3, 103.5], device=device).view(3, 1, 1)
    deviation = torch.tensor([58.4, 57.1, 57.4], device=device).view(3, 1, 1)

    def loss_of(pixels: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        images = (pixels.contiguous(memory_format=torch.channels_last) - mean) / deviation
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            return torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1)

    loss = torch.compile(loss_of, mode="reduce-overhead") if compiled else loss_of

    def step(pixels: torch.Tensor, labels: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss(pixels.to(device, non_blocking=True), labels.to(device, non_blocking=True)).backward()
        optimizer.step()

    return step


def measure(wait_for_turn: Callable[[], None], args: argparse.Namespace) -> tuple[float, float]:
    """Images a second: of the DataLoader alone, and of training from it."""
    device = "cpu" if args.cpu else "cuda"
    step = make_step(device, args.pytorch == "compiled")
    for _ in range(4):
        noise = torch.randint(256, (args.batch, 3, 224, 224), dtype=torch.uint8)
        step(noise, torch.randint(1000, (args.batch,)))

    def now() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    now()
    wait_for_turn()

    augment = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    files = torchvision.datasets.ImageFolder(
        args.folder / "files", transforms.Compose([*augment, transforms.PILToTensor()])
    )
    # Workers deliver in waves, so whole waves are timed; the first of each part warms up.
    wave, waves = args.workers, 4
    sampler = torch.utils.data.RandomSampler(files, num_samples=(2 * waves + 4) * wave * args.batch)
    loader = torch.utils.data.DataLoader(
        files, args.batch, sampler=sampler, num_workers=args.workers, pin_memory=not args.cpu
    )
    batches = iter(loader)

    def rate(use: Callable[[torch.Tensor, torch.Tensor], None]) -> float:
        for _ in range(wave):
            use(*next(batches))
        start = now()
        for _ in range(waves * wave):
            use(*next(batches))
        return float(waves * wave * args.batch / (now() - start))

    return rate(lambda pixels, labels: None), rate(step)
