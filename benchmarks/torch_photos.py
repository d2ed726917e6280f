#!/usr/bin/env python3
"""Photographs for benchmarks/photos.cpp, and PyTorch's figures on them. Each command prints one line of JSON.

torch_photos.py make CAMVID FOLDER FILES LINKS    FILES JPEGs like ImageNet's, each under LINKS names
torch_photos.py load FOLDER                       a DataLoader on all cores, with random resized crops and flips
torch_photos.py score FOLDER WEIGHTS              a ResNet-50's accuracy on the centre crops of 1,000 class folders

The files are CamVid frames of about 500x375 with noise added, and take 110 kB. They serve only for timing.
"""

import json
import os
import sys
import time
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms import v2

BATCH = 256


def write_photo(frames: list[Path], folder: Path, links: int, index: int) -> None:
    random = np.random.default_rng(index)
    size = (500, int(random.integers(320, 440)))[:: 1 if index % 4 else -1]
    pixels = np.asarray(Image.open(frames[index % len(frames)]).resize(size), np.int16)
    noisy = (pixels + random.integers(-12, 13, (*pixels.shape[:2], 1), np.int16)).clip(0, 255).astype(np.uint8)
    is_scored = index % 41 == 0
    path = folder / ("val" if is_scored else "train") / f"{index % 100:02}" / f"{index}.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noisy).save(path, quality=95, subsampling=0 if index % 3 else 2)
    for link in range(1, 1 if is_scored else links):
        path.with_stem(f"{index}_{link}").hardlink_to(path)


def make(camvid: str, folder: str, files: str, links: str) -> dict[str, float]:
    frames = sorted(Path(camvid, "train").iterdir())
    with Pool() as pool:
        pool.map(partial(write_photo, frames, Path(folder), int(links)), range(int(files)), 64)
    return {"files": sum(len(names) for _, _, names in os.walk(folder))}


def load(folder: str) -> dict[str, float]:
    transform = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    images = torchvision.datasets.ImageFolder(Path(folder, "train"), transform)
    sampler = torch.utils.data.RandomSampler(images, num_samples=160 * BATCH)
    cores = len(os.sched_getaffinity(0))
    loader = torch.utils.data.DataLoader(images, BATCH, sampler=sampler, num_workers=cores, pin_memory=True)
    stamps = [time.perf_counter() for _ in loader]
    return {"cores": cores, "images_per_s": round(128 * BATCH / (stamps[-1] - stamps[31]))}


def score(folder: str, weights: str) -> dict[str, float]:
    model = torchvision.models.resnet50().eval()
    model.load_state_dict(load_file(weights))
    transform = torchvision.transforms._presets.ImageClassification(crop_size=224, resize_size=256)
    images = torchvision.datasets.ImageFolder(folder, transform)
    with torch.no_grad():
        right = sum(int((model(x).argmax(1) == y).sum()) for x, y in torch.utils.data.DataLoader(images, 50))
    return {"accuracy": round(100 * right / len(images), 2)}


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in ("make", "load", "score"):
        sys.exit(__doc__)
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
