#!/usr/bin/env python3
"""Trains torchvision's Mask R-CNN on Penn-Fudan with the split and the recipe of `halftone train mask_rcnn`.

Prints its precisions as JSON, in percent. Needs torch, torchvision, safetensors and pycocotools.
"""

import argparse
import contextlib
import json
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as mask_api
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision import models, ops
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

BATCH = 2
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Sample = tuple[Tensor, Tensor]


def read_sample(path: Path) -> Sample:
    """The image, and a mask for each person."""
    image = torch.tensor(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1) / 255
    numbers = torch.tensor(np.array(Image.open(path.parent.parent / "PedMasks" / f"{path.stem}_mask.png")))
    return image.to(DEVICE), (numbers == numbers.unique()[1:, None, None]).to(DEVICE, torch.uint8)


def boxes_of(masks: Tensor) -> Tensor:
    """Around the pixels' outer edges."""
    return ops.masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1], device=masks.device)


def build(given: argparse.Namespace) -> nn.Module:
    backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None, trainable_layers=3)
    backbone.body.load_state_dict({k: v for k, v in load_file(given.weights).items() if not k.startswith("fc.")})
    return models.detection.MaskRCNN(
        backbone,
        num_classes=2,
        min_size=given.min_size,
        max_size=given.min_size * 1333 // 800,
        rpn_pre_nms_top_n_train=2 * given.proposals,
        rpn_post_nms_top_n_train=2 * given.proposals,
        rpn_pre_nms_top_n_test=given.proposals,
        rpn_post_nms_top_n_test=given.proposals,
        box_batch_size_per_image=given.box_samples,
        box_detections_per_img=given.detections,
    ).to(DEVICE)


def train(model: nn.Module, samples: list[Sample], given: argparse.Namespace) -> None:
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer: torch.optim.Optimizer = torch.optim.Adam(trained, 1e-4)
    if given.optimizer == "sgd":
        optimizer = torch.optim.SGD(trained, 0.005, momentum=0.9, weight_decay=5e-4, nesterov=True)
    steps = given.epochs * (len(samples) // BATCH)
    rising = steps // 10
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda n: min((n + 1) / rising, (steps - n) / (steps - rising))
    )
    for epoch in range(given.epochs):
        order = [
            (x.flip(2), m.flip(2)) if random.random() < 0.5 else (x, m) for x, m in random.sample(samples, len(samples))
        ]
        for first in range(0, len(order) - BATCH + 1, BATCH):
            images, masks = zip(*order[first : first + BATCH], strict=True)
            targets = [{"boxes": boxes_of(m), "labels": m.new_ones(len(m)).long(), "masks": m} for m in masks]
            loss = torch.stack(list(model(images, targets).values())).sum()
            if not loss.isfinite():
                sys.exit(f"The loss is not finite in step {schedule.last_epoch + 1}")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}, last loss {loss.item():.3f}", file=sys.stderr)


def entries(image: int, boxes: Tensor, masks: Tensor) -> list[dict[str, Any]]:
    runs = [mask_api.encode(np.asfortranarray(each.cpu().numpy())) for each in masks]
    return [
        {"image_id": image, "category_id": 1, "bbox": box, "segmentation": own, "area": float(mask_api.area(own))}
        for box, own in zip(ops.box_convert(boxes, "xyxy", "xywh").tolist(), runs, strict=True)
    ]


@torch.no_grad()
def score(model: nn.Module, samples: list[Sample]) -> dict[str, float]:
    objects, results = [], []
    for number, (image, masks) in enumerate(samples):
        objects += entries(number, boxes_of(masks), masks)
        (found,) = model.eval()([image])
        own = entries(number, found["boxes"], (found["masks"][:, 0] > 0.5).to(torch.uint8))
        results += [each | {"score": value} for each, value in zip(own, found["scores"].tolist(), strict=True)]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n, "height": x.shape[1], "width": x.shape[2]} for n, (x, _) in enumerate(samples)],
        "annotations": [each | {"id": n + 1, "iscrowd": 0} for n, each in enumerate(objects)],
        "categories": [{"id": 1}],
    }
    scores: dict[str, float] = {}
    with contextlib.redirect_stdout(None):
        truth.createIndex()
        for outline, kind in (("box", "bbox"), ("mask", "segm")):
            evaluation = COCOeval(truth, truth.loadRes(results), kind)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
            scores |= {
                f"{outline}_{name}": round(100 * evaluation.stats[i], 2) for i, name in enumerate(("ap", "ap50"))
            }
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--weights", required=True, help="an ImageNet ResNet-50, as safetensors")
    parser.add_argument("--optimizer", choices=("adam", "sgd"), default="adam")
    usual = {"epochs": 26, "seed": 0, "min-size": 800, "proposals": 1000, "box-samples": 512, "detections": 100}
    for flag, value in usual.items():
        parser.add_argument(f"--{flag}", type=int, default=value)
    given = parser.parse_args()
    random.seed(given.seed)
    torch.manual_seed(given.seed)
    samples = [read_sample(path) for path in sorted((given.data / "PNGImages").glob("*.png"))]
    held_out = range(0, 150, 3)
    model = build(given)
    train(model, [each for i, each in enumerate(samples) if i not in held_out], given)
    print(json.dumps({"epochs": given.epochs, "seed": given.seed} | score(model, [samples[i] for i in held_out])))


if __name__ == "__main__":
    main()
