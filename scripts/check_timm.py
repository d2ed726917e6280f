#!/usr/bin/env python3
"""check_timm.py PROGRAM PHOTO...   Checks that `predict --weights hf:...` gives timm's logits, from the same files.

Each side prepares the photographs as the model's config says. Needs torch, timm and Pillow, and huggingface.co.
"""

import json
import subprocess
import sys

import timm
import torch
from PIL import Image

WEIGHTS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "convnext_tiny": "convnext_tiny.fb_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "vit_small": "vit_small_patch16_224.augreg_in21k_ft_in1k",
}
LIMITS = {"O0": 1e-4, "O2": 1e-2}


@torch.no_grad()
def main(program: str, *photos: str) -> None:
    passed = True
    for name, weights in WEIGHTS.items():
        model = timm.create_model(weights, pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        expected = model(torch.stack([prepare(Image.open(photo).convert("RGB")) for photo in photos]))
        for level, limit in LIMITS.items():
            flags = ["--weights", f"hf:timm/{weights}", "--amp", level, "--logits", "--json"]
            done = subprocess.run([program, "predict", name, *photos, *flags], stdout=subprocess.PIPE, check=True)
            actual = torch.tensor([json.loads(line)["logits"] for line in done.stdout.splitlines()])
            error = ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max().item()
            print(f"{name} at {level}: relative error {error:.2g} (limit {limit})")
            passed &= error <= limit
    sys.exit(not passed)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
