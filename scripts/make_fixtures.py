#!/usr/bin/env python3
"""Writes the peers' answers to tests/fixtures/. Needs torch, torchvision, safetensors and pycocotools, but no GPU."""

import argparse
from pathlib import Path

from fixtures import (
    coco,
    conversions,
    dense_cases,
    detection,
    layer_cases,
    lstm,
    matching,
    models,
    optimizers,
    region_cases,
    segmenters,
    tensor_cases,
    vector_cases,
)
from fixtures.table import Table
from safetensors.torch import save_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parent.parent / "tests" / "fixtures")
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)

    table = Table()
    tensor_cases.add_all(table)
    layer_cases.add_all(table)
    dense_cases.add_all(table)
    vector_cases.add_all(table)
    region_cases.add_all(table)
    files = {
        "ops": table.tensors,
        "conversions": conversions.make(),
        "optimizers": optimizers.make(),
        "lstm": lstm.make(),
        "model_shapes": models.make_shapes(),
        "resnet8": models.make_resnet8(),
        "segmenters": segmenters.make(),
        "matching": matching.make(),
        "boxes": detection.make_box_ops(),
        "detectors": detection.make_detectors(),
        "coco": coco.make(),
    }
    for name, tensors in files.items():
        path = folder / f"{name}.safetensors"
        save_file({key: value.detach().contiguous().clone() for key, value in tensors.items()}, path)
        print(f"{path}: {len(tensors)} tensors, {path.stat().st_size // 1024} KiB")


if __name__ == "__main__":
    main()
