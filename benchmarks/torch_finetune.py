#!/usr/bin/env python3
"""Repeats a run of `halftone train resnet18 --recipe finetune --val-fraction F` in PyTorch.

The data, the weights, the held-out images and the recipe all come from the run's run.json. Prints one JSON line for
each seed, and then the mean accuracy beside the run's, in percent. Needs torch, torchvision, safetensors and Pillow.
"""

import argparse
import json
import math
import statistics
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision import datasets, models
from torchvision.transforms import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHIFT = 16
# The settings that this script has built in.
ASSUMED = {"optimizer": "adamw", "schedule": "cosine", "decay-on": "weights", "accumulate": 1, "clip": 0, "ema": 0}
ASSUMED_ABSENT = ("freeze", "class-weights", "no-flip", "norm-eps")
Split = tuple[Tensor, Tensor]


def read_splits(run: dict[str, Any]) -> tuple[Split, Split]:
    """The training and the held-out images, as bytes on the device, with their labels."""
    folder = datasets.ImageFolder(run["settings"]["data"])
    if folder.classes != run["classes"]:
        raise SystemExit(f"{folder.root} must hold the run's class folders and nothing else")

    def read(path: str) -> Tensor:
        image = functional.resize(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), run["image_size"])
        return functional.pil_to_tensor(functional.center_crop(image, run["image_size"]))

    images = torch.stack([read(path) for path, _ in folder.samples]).to(DEVICE)
    labels = torch.tensor(folder.targets, device=DEVICE)
    names = set(run["held_out"])
    held = torch.tensor(
        [str(Path(path).relative_to(folder.root)) in names for path, _ in folder.samples], device=DEVICE
    )
    if held.sum() != len(names):
        raise SystemExit(f"{folder.root} lacks some of the held-out images")
    return (images[~held], labels[~held]), (images[held], labels[held])


def normalized(images: Tensor, run: dict[str, Any]) -> Tensor:
    return functional.normalize(images / 255, run["mean"], run["std"])


def augmented(images: Tensor) -> Tensor:
    side = images.shape[-1]
    crops = []
    for image in nn.functional.pad(images, (SHIFT,) * 4):
        top, left = torch.randint(2 * SHIFT + 1, (2,)).tolist()
        crop = image[:, top : top + side, left : left + side]
        crops.append(crop.flip(2) if torch.rand(()) < 0.5 else crop)
    return torch.stack(crops)


def build(run: dict[str, Any]) -> nn.Module:
    model = models.get_model(run["model"], num_classes=len(run["classes"]))
    weights = {name: value for name, value in load_file(run["settings"]["weights"]).items() if "fc." not in name}
    if sorted(model.load_state_dict(weights, strict=False).missing_keys) != ["fc.bias", "fc.weight"]:
        raise SystemExit("the weights do not fit the backbone")
    return model.to(DEVICE)


def train(model: nn.Module, split: Split, run: dict[str, Any]) -> None:
    given = run["settings"]
    groups = [
        {
            "params": [parameter],
            "lr": given["lr" if name.startswith("fc.") else "backbone-lr"],
            "weight_decay": given["weight-decay"] if parameter.dim() > 1 else 0,
        }
        for name, parameter in model.named_parameters()
    ]
    steps, size = given["steps"], given["batch-size"]
    warmup = given.get("warmup", steps // 10)

    def factor(step: int) -> float:
        return (
            (step + 1) / warmup if step < warmup else (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        )

    optimizer = torch.optim.AdamW(groups)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    scaler = torch.amp.GradScaler(DEVICE, enabled=DEVICE == "cuda")
    images, labels = split
    batches: list[Tensor] = []
    for _ in range(steps):
        batches = batches or list(torch.randperm(len(labels)).split(size))[: len(labels) // size]
        batch = batches.pop()
        with torch.autocast(DEVICE, enabled=DEVICE == "cuda"):
            logits = model(augmented(normalized(images[batch], run)))
            loss = nn.functional.cross_entropy(logits, labels[batch], label_smoothing=given["label-smoothing"])
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()


@torch.no_grad()
def accuracy(model: nn.Module, split: Split, run: dict[str, Any]) -> float:
    model.eval()
    images, labels = split
    predicted = torch.cat([model(normalized(batch, run)).argmax(1) for batch in images.split(64)])
    return round(100 * (predicted == labels).double().mean().item(), 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    run = json.loads((given.run / "run.json").read_text(encoding="utf-8"))
    settings = run["settings"]
    others = [key for key, value in ASSUMED.items() if settings.get(key) != value]
    others += [key for key in ASSUMED_ABSENT if settings.get(key)]
    others += ["framing"] if "framing" in run else []
    if others or "held_out" not in run:
        raise SystemExit(f"{given.run} needs --recipe finetune and --val-fraction, without other settings for {others}")

    training, held_out = read_splits(run)
    accuracies = []
    for seed in range(given.seeds):
        torch.manual_seed(seed)
        model = build(run)
        train(model, training, run)
        accuracies.append(accuracy(model, held_out, run))
        print(json.dumps({"seed": seed, "accuracy": accuracies[-1]}), flush=True)
    # The run's own weights, scored here, show any difference in the preprocessing.
    model = build(run)
    model.load_state_dict(load_file(given.run / "model.safetensors"))
    last_epoch = json.loads((given.run / "metrics.jsonl").read_text(encoding="utf-8").splitlines()[-1])
    result = {"pytorch": round(statistics.mean(accuracies), 4), "halftone": last_epoch["val_accuracy"]}
    print(json.dumps(result | {"halftone_scored_in_pytorch": accuracy(model, held_out, run)}))


if __name__ == "__main__":
    main()
