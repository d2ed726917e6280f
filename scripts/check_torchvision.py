#!/usr/bin/env python3
"""Checks that weights mean the same in Halftone and in torchvision. Needs torch, torchvision and safetensors.

logits PROGRAM MODEL WEIGHTS PHOTO...   ImageNet weights give torchvision's logits, in FP32 and FP16
run PROGRAM RUN FOLDER                  a ResNet trained here loads strictly, and scores the same on FOLDER/test
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms


def results(*command: str) -> list[dict[str, Any]]:
    done = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def torchvision_model(name: str, weights_file: Path) -> torch.nn.Module:
    weights = load_file(weights_file)
    model = getattr(torchvision.models, name.removesuffix("_cifar"))(num_classes=len(weights["fc.bias"]))
    if name.endswith("_cifar"):
        model.conv1, model.maxpool = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False), torch.nn.Identity()
    model.load_state_dict(weights, strict=True)
    return model.eval().requires_grad_(False)


def check_logits(program: str, name: str, weights: str, *photos: str) -> bool:
    crop = transforms.Compose([transforms.Resize(224), transforms.CenterCrop(224)])
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    images = [crop(Image.open(photo).convert("RGB")) for photo in photos]
    expected = torchvision_model(name, Path(weights))(
        torch.stack([normalise(transforms.ToTensor()(each)) for each in images])
    )
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        # Both sides read the same pixels, so that only the network is compared.
        files = [f"{folder}/{index}.png" for index in range(len(images))]
        for image, file in zip(images, files, strict=True):
            image.save(file)
        for level, limit in (("O0", 1e-4), ("O2", 1e-2)):
            lines = results(program, "predict", name, *files, "--weights", weights, "--amp", level, "--logits")
            actual = torch.tensor([line["logits"] for line in lines])
            error = ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max().item()
            print(f"{level}: relative error {error:.2g} (limit {limit}), classes {actual.argmax(1).tolist()}")
            passed &= error <= limit
    return passed


def check_run(program: str, run: str, folder: str) -> bool:
    description = json.loads(Path(run, "run.json").read_text())
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    model = torchvision_model(description["model"], Path(run, "model.safetensors")).to(device)
    size = description["image_size"]
    steps = [transforms.Resize(size), transforms.CenterCrop(size)] if size else []
    steps += [transforms.ToTensor(), transforms.Normalize(description["mean"], description["std"])]
    images = torchvision.datasets.ImageFolder(Path(folder, "test"), transforms.Compose(steps))
    batches = torch.utils.data.DataLoader(images, batch_size=100)
    correct = sum((model(x.to(device)).argmax(1).cpu() == y).sum().item() for x, y in batches)
    (ours,) = results(program, "eval", run, "--data", folder, "--amp", "O0")
    print(f"accuracy: torchvision {100 * correct / len(images):.2f}%, Halftone {ours['accuracy']:.2f}%")
    # One image may lie on a boundary.
    return abs(correct - ours["accuracy"] * len(images) / 100) < 1.5


if __name__ == "__main__":
    if len(sys.argv) < 5 or sys.argv[1] not in ("logits", "run"):
        sys.exit(__doc__)
    sys.exit(0 if (check_logits if sys.argv[1] == "logits" else check_run)(*sys.argv[2:]) else 1)
