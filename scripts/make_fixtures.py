#!/usr/bin/env python3
"""Writes the peers' answers to tests/fixtures/.

Needs torch, torchvision, timm, transformers, safetensors, pycocotools and Pillow.
"""

import argparse
from pathlib import Path

from fixtures import (
    attention,
    augment,
    cascade,
    coco,
    composite_cases,
    conversions,
    dense_cases,
    detection,
    foreign,
    images,
    layer_cases,
    lstm,
    matching,
    models,
    modern,
    optimizers,
    ports,
    region_cases,
    segmenters,
    tensor_cases,
    vector_cases,
)
from fixtures.table import Table
from safetensors.torch import save_file
from torch import Tensor


def make_ops() -> dict[str, Tensor]:
    table = Table()
    for cases in (tensor_cases, layer_cases, dense_cases, vector_cases, region_cases, composite_cases, attention):
        cases.add_all(table)
    return table.tensors


MAKERS = {
    "ops": make_ops,
    "conversions": conversions.make,
    "optimizers": optimizers.make,
    "lstm": lstm.make,
    "model_shapes": models.make_shapes,
    "resnet8": models.make_resnet8,
    "segmenters": segmenters.make,
    "modern": modern.make,
    "matching": matching.make,
    "boxes": detection.make_box_ops,
    "detectors": detection.make_detectors,
    "coco": coco.make,
    "images": images.make,
    "ports": ports.make,
    "attention": attention.make_modules,
    "augment": augment.make,
    "foreign": foreign.make,
    "cascade": cascade.make,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parent.parent / "tests" / "fixtures")
    parser.add_argument("names", nargs="*", help=f"which of {', '.join(MAKERS)} to write (default: all)")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or MAKERS:
        tensors = MAKERS[name]()
        path = arguments.out / f"{name}.safetensors"
        save_file({key: value.detach().contiguous().clone() for key, value in tensors.items()}, path)
        print(f"{path}: {len(tensors)} tensors, {path.stat().st_size // 1024} KiB")


if __name__ == "__main__":
    main()
