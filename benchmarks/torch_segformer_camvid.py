#!/usr/bin/env python3
"""Trains SegFormer-B0 on CamVid in PyTorch, from scratch and with the recipe of `halftone train segformer_b0`.

Prints the test mIoU in percent for each seed. FOLDER has train/, trainannot/, test/ and testannot/.
"""

import argparse
import json
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch_transformers import SegformerB0
from torchvision.transforms import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CLASSES, VOID, BATCH = 11, 11, 8
Split = tuple[Tensor, Tensor]


def read_split(folder: Path, name: str) -> Split:
    def read(part: str) -> Tensor:
        files = sorted((folder / part).iterdir())
        return torch.stack([functional.pil_to_tensor(Image.open(file)) for file in files]).to(DEVICE)

    images = functional.normalize(read(name) / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return images, read(name + "annot")[:, 0].long()


def build() -> nn.Module:
    """With the transformers package's initialisation."""
    model = SegformerB0(CLASSES)
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return model.to(DEVICE)


def train(model: nn.Module, split: Split, epochs: int) -> None:
    images, masks = split
    whole = len(images) // BATCH
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(images)).split(BATCH)[:whole]]
    groups = [
        {"params": [each for each in model.parameters() if (each.dim() > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, 6e-4)
    steps, warmup = len(batches), max(len(batches) // 10, 1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: (step + 1) / warmup if step < warmup else (steps - step) / (steps - warmup)
    )
    scaler = torch.amp.GradScaler(DEVICE, enabled=DEVICE == "cuda")
    for batch in batches:
        x, y, flips = images[batch], masks[batch], torch.rand(BATCH, 1, 1, device=DEVICE) < 0.5
        with torch.autocast(DEVICE, enabled=DEVICE == "cuda"):
            scores = model(torch.where(flips[:, None], x.flip(-1), x))
            loss = F.cross_entropy(scores, torch.where(flips, y.flip(-1), y), ignore_index=VOID)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()


@torch.no_grad()
def mean_iou(model: nn.Module, split: Split) -> float:
    images, masks = split
    model.eval()
    predicted = torch.cat([model(batch).argmax(1) for batch in images.split(BATCH)])
    pairs = (CLASSES * masks + predicted)[masks != VOID]
    confusion = pairs.bincount(minlength=CLASSES**2).view(CLASSES, CLASSES)
    both = confusion.diag()
    return round(100 * (both / (confusion.sum(0) + confusion.sum(1) - both)).nanmean().item(), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--epochs", type=int, default=60)
    given = parser.parse_args()
    training, test = read_split(given.folder, "train"), read_split(given.folder, "test")
    for seed in given.seeds:
        torch.manual_seed(seed)
        model = build()
        train(model, training, given.epochs)
        print(json.dumps({"seed": seed, "miou": mean_iou(model, test)}), flush=True)


if __name__ == "__main__":
    main()
