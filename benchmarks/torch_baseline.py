#!/usr/bin/env python3
"""PyTorch, tuned as far as an expert would, on the project's benchmark workloads.

    torch_baseline.py MODE [WORKLOAD...]    prints a line of JSON for each workload

MODE is fp32 (PyTorch's defaults, so TF32 convolutions), amp (FP16 autocast, GradScaler,
channels_last) or compile (amp plus torch.compile). All use cudnn.benchmark and the fused
optimizer. A step is zero_grad, forward, loss, backward, optimizer and scaler update, on random
data already on the GPU. `ms` is the median step; `graph_ms` is the same step replayed as one CUDA
graph, where it can be captured; `peak_mib` is the peak of live allocations in a warm step.
"""

import argparse
import gc
import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch_other_families import TOKENS, VOCABULARY, DiffusionUNet, language_model
from torch_transformers import SegformerB0, VitSmall
from torchvision.models.segmentation import deeplabv3_resnet50

Loss = Callable[[nn.Module], torch.Tensor]


@dataclass
class Workload:
    model: nn.Module
    loss: Loss
    optimizer: str | None
    static_shapes: bool = True
    upstream: torch.Tensor | None = None  # A single layer has no loss: this is its output's gradient.


def images(batch: int, size: int, mixed: bool) -> torch.Tensor:
    x = torch.randn(batch, 3, size, size)
    return x.contiguous(memory_format=torch.channels_last) if mixed else x


def classifier(model: nn.Module, batch: int, size: int, classes: int, optimizer: str, mixed: bool) -> Workload:
    x, y = images(batch, size, mixed), torch.randint(classes, (batch,))
    return Workload(model, lambda m: F.cross_entropy(m(x), y), optimizer)


def small_cnn() -> nn.Module:
    layers = []
    for fan_in, fan_out in [(3, 32), (32, 64), (64, 128), (128, 256)]:
        layers += [nn.Conv2d(fan_in, fan_out, 3), nn.ReLU(), nn.BatchNorm2d(fan_out)]
    layers += [nn.MaxPool2d(2), nn.Dropout(0.25), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(12 * 12 * 256, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10))


def resnet18_cifar() -> nn.Module:
    model = torchvision.models.resnet18(num_classes=10)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return model


def two_convolutions(fan_in: int, width: int) -> nn.Module:
    layers = []
    for channels in (fan_in, width):
        layers += [nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNetLevel(nn.Module):
    """As in examples/own_networks/unet.h."""

    def __init__(self, fan_in: int, width: int):
        super().__init__()
        self.down, self.is_last = two_convolutions(fan_in, width), width == 1024
        if not self.is_last:
            self.inner = nn.Sequential(
                nn.MaxPool2d(2), UNetLevel(width, 2 * width), nn.ConvTranspose2d(2 * width, width, 2, stride=2)
            )
            self.up = two_convolutions(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.down(x)
        return skip if self.is_last else self.up(torch.cat([skip, self.inner(skip)], 1))


def unet(mixed: bool) -> Workload:
    x, y = images(8, 256, mixed), torch.randint(4, (8, 256, 256))
    return Workload(nn.Sequential(UNetLevel(3, 64), nn.Conv2d(64, 4, 1)), lambda m: F.cross_entropy(m(x), y), "adam")


class DenseNetSeg(nn.Module):
    """DenseNet-121 with a light decoder over the outputs of its four dense blocks."""

    def __init__(self, classes: int, width: int = 128):
        super().__init__()
        self.features = torchvision.models.densenet121().features[:-1]
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(c), nn.ReLU(), nn.Conv2d(c, width, 1, bias=False))
            for c in (256, 512, 1024, 1024)
        )
        self.blend = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
            for _ in range(3)
        )
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        size = x.shape[-2:]
        taps: list[torch.Tensor] = []
        for name, layer in self.features.named_children():
            x = layer(x)
            if name.startswith("denseblock"):
                taps.append(self.lateral[len(taps)](x))
        x = taps.pop()
        for blend, tap in zip(self.blend, reversed(taps), strict=False):
            x = blend(tap + F.interpolate(x, tap.shape[-2:], mode="bilinear"))
        return {"out": F.interpolate(self.head(x), size, mode="bilinear")}


def segmenter(model: nn.Module, batch: int, mixed: bool) -> Workload:
    x, y = images(batch, 512, mixed), torch.randint(19, (batch, 512, 512))
    y[torch.rand(y.shape) < 0.1] = 255
    return Workload(model, lambda m: F.cross_entropy(m(x)["out"], y, ignore_index=255), "adam")


def segformer(mixed: bool) -> Workload:
    x, y = torch.randn(8, 3, 512, 1024), torch.randint(19, (8, 512, 1024))
    x = x.contiguous(memory_format=torch.channels_last) if mixed else x
    return Workload(SegformerB0(), lambda m: F.cross_entropy(m(x), y), "adamw")


def detector(build: Callable[..., nn.Module], batch: int) -> Workload:
    """1024x2048 frames (resized inside to 666x1333) with 16 objects each. Every layer trains, BN too."""
    frames, targets = [torch.rand(3, 1024, 2048) for _ in range(batch)], []
    for _ in frames:
        corner = torch.rand(16, 2) * torch.tensor([1700.0, 700.0])
        boxes = torch.cat([corner, corner + 32 + 268 * torch.rand(16, 2)], dim=1)
        masks = torch.zeros(16, 1024, 2048, dtype=torch.uint8)
        for mask, (x0, y0, x1, y1) in zip(masks, boxes.int().tolist(), strict=False):
            mask[y0:y1, x0:x1] = 1
        targets.append({"boxes": boxes, "labels": torch.randint(1, 9, (16,)), "masks": masks})
    if build is torchvision.models.detection.fasterrcnn_resnet50_fpn:
        targets = [{key: t[key] for key in ("boxes", "labels")} for t in targets]
    model = build(weights_backbone=None, num_classes=9)
    return Workload(model, lambda m: sum(m(frames, targets).values()), "adam", static_shapes=False)


def lstm(steps: int, batch: int, width: int, hidden: int, bidirectional: bool, mixed: bool) -> Workload:
    dtype = torch.half if mixed else torch.float
    model = nn.LSTM(width, hidden, bidirectional=bidirectional).to(dtype)
    model.flatten_parameters()
    x = torch.randn(steps, batch, width, dtype=dtype, requires_grad=True)
    upstream = torch.randn(steps, batch, hidden * (1 + bidirectional), dtype=dtype) / 16

    def output(layer: nn.Module) -> torch.Tensor:
        x.grad = None
        return layer(x)[0]

    return Workload(model, output, None, upstream=upstream)


def roi_align(mixed: bool) -> Workload:
    """1,024 boxes pooled to 7x7 from four 256-channel pyramid levels of two 800x1344 images."""
    dtype = torch.half if mixed else torch.float
    levels = {str(s): torch.randn(2, 256, 800 // s, 1344 // s, dtype=dtype, requires_grad=True) for s in (4, 8, 16, 32)}
    boxes = []
    for _ in range(2):
        extent = 16 * 2 ** (5 * torch.rand(512, 1)) * (0.7 + 0.6 * torch.rand(512, 2))
        corner = torch.rand(512, 2) * (torch.tensor([1344.0, 800.0]) - extent)
        boxes.append(torch.cat([corner, corner + extent], dim=1))

    def output(pooler: nn.Module) -> torch.Tensor:
        for level in levels.values():
            level.grad = None
        return pooler(levels, boxes, [(800, 1344)] * 2)

    return Workload(
        torchvision.ops.MultiScaleRoIAlign(list(levels), 7, 2),
        output,
        None,
        static_shapes=False,
        upstream=torch.randn(1024, 256, 7, 7, dtype=dtype) / 16,
    )


def next_tokens(_: bool) -> Workload:
    text = torch.randint(VOCABULARY, (16, TOKENS + 1))
    return Workload(
        language_model(), lambda m: F.cross_entropy(m(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten()), "adamw"
    )


def denoising(mixed: bool) -> Workload:
    x, noise, steps = images(128, 32, mixed), images(128, 32, mixed), 1000 * torch.rand(128)
    return Workload(DiffusionUNet(), lambda m: F.mse_loss(m(x + noise, steps), noise), "adamw")


WORKLOADS: dict[str, Callable[[bool], Workload]] = {
    "small_cnn": lambda mixed: classifier(small_cnn(), 1024, 32, 10, "adam", mixed),
    "resnet18_cifar": lambda mixed: classifier(resnet18_cifar(), 512, 32, 10, "sgd", mixed),
    "resnet50": lambda mixed: classifier(torchvision.models.resnet50(), 256, 224, 1000, "sgd", mixed),
    "mobilenet_v2": lambda mixed: classifier(torchvision.models.mobilenet_v2(), 256, 224, 1000, "sgd", mixed),
    "unet": unet,
    "densenet121_seg": lambda mixed: segmenter(DenseNetSeg(19), 2, mixed),
    "deeplabv3": lambda mixed: segmenter(deeplabv3_resnet50(weights_backbone=None, num_classes=19), 8, mixed),
    "faster_rcnn": lambda _: detector(torchvision.models.detection.fasterrcnn_resnet50_fpn, 1),
    "mask_rcnn": lambda _: detector(torchvision.models.detection.maskrcnn_resnet50_fpn, 2),
    "lstm_small": lambda mixed: lstm(26, 32, 64, 32, True, mixed),
    "lstm_medium": lambda mixed: lstm(256, 64, 256, 256, False, mixed),
    "lstm_large": lambda mixed: lstm(256, 64, 1024, 1024, False, mixed),
    "roi_align": roi_align,
    "efficientnet_b0": lambda mixed: classifier(torchvision.models.efficientnet_b0(), 256, 224, 1000, "sgd", mixed),
    "convnext_tiny": lambda mixed: classifier(torchvision.models.convnext_tiny(), 128, 224, 1000, "adamw", mixed),
    "vit_small": lambda mixed: classifier(VitSmall(), 128, 224, 1000, "adamw", mixed),
    "segformer_b0": segformer,
    "language_model": next_tokens,
    "diffusion_unet": denoising,
}


def make_step(work: Workload, mode: str) -> Callable[[], None]:
    mixed, model = mode != "fp32", work.model
    if mixed:
        model.to(memory_format=torch.channels_last)

    def forward() -> torch.Tensor:
        return work.loss(model)

    if mode == "compile" and work.static_shapes:
        forward = torch.compile(forward, dynamic=False)
    elif mode == "compile":
        model.backbone.compile()
    optimizer = None
    if work.optimizer == "adam":
        optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True, capturable=True)
    elif work.optimizer == "adamw":
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0.05, fused=True, capturable=True)
    elif work.optimizer == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4, fused=True)
    scaler = torch.amp.GradScaler(init_scale=256.0, enabled=mixed and optimizer is not None)

    def step() -> None:
        model.zero_grad()
        with torch.autocast("cuda", torch.half, enabled=mixed, cache_enabled=False):
            loss = forward()
        scaler.scale(loss).backward(work.upstream)
        if optimizer:
            scaler.step(optimizer)
            scaler.update()

    return step


def median_ms(step: Callable[[], None], rounds: int = 7, steps: int = 5) -> float:
    times = []
    for _ in range(rounds):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(steps):
            step()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / steps)
    return round(statistics.median(times), 3)


def kernel_times(step: Callable[[], None]) -> dict[str, Any]:
    """GPU time of one step, and the part of it spent in convolutions and matrix products."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    kernels = [e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    marks = ("xmma", "gemm", "cutlass", "nvjet", "wgrad", "dgrad", "fprop", "convolve", "conv2d")
    matrix = [e for e in kernels if "triton" not in e.name and any(m in e.name.lower() for m in marks)]

    def total(events: list[Any]) -> float:
        return round(sum(e.device_time for e in events) / 1000, 3)

    return {"kernels": len(kernels), "kernel_ms": total(kernels), "matrix_ms": total(matrix)}


def measure(name: str, mode: str, warm_only: bool) -> dict[str, Any]:
    torch.manual_seed(0)
    # The mask head's batch size changes every step, so tuning would never stop.
    torch.backends.cudnn.benchmark = not warm_only and name != "mask_rcnn"
    with torch.device("cuda"):
        work = WORKLOADS[name](mode != "fp32")
    step = make_step(work, mode)
    for _ in range(1 if warm_only else 10):
        step()
    result: dict[str, Any] = {"workload": name, "mode": mode}
    if warm_only:
        return result

    torch.cuda.reset_peak_memory_stats()
    result |= {
        "ms": median_ms(step),
        "peak_mib": round(torch.cuda.max_memory_allocated() / 2**20),
        "parameters": sum(p.numel() for p in work.model.parameters()),
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
    }
    if work.static_shapes:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            step()
        result["graph_ms"] = median_ms(graph.replay)
    return result | kernel_times(step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=("fp32", "amp", "compile"))
    parser.add_argument("workloads", nargs="*", help="default: " + " ".join(WORKLOADS))
    parser.add_argument("--warm-only", action="store_true", help="fill torch.compile's cache and stop")
    args = parser.parse_args()
    torch.cuda.set_stream(torch.cuda.Stream())
    for name in args.workloads or WORKLOADS:
        print(json.dumps(measure(name, args.mode, args.warm_only)), flush=True)
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
