#!/usr/bin/env python3
"""check_cityscapes.py PROGRAM RUN CITYSCAPES [FLAG...]

Checks that `halftone eval` gives the IoUs that cityscapesscripts finds in the files of `halftone predict`, on the val
split. The flags, such as --window or --amp, go to both commands. Needs cityscapesscripts.
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official

# Halftone prints four decimals of a percentage.
TOLERANCE = 0.6e-4


def last_result(*command: str) -> dict[str, Any]:
    done = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def official_scores(masks: list[str], predictions: str) -> dict[str, float]:
    """In percent, by class and as "mIoU". A class that is in neither the truth nor the predictions is left out."""
    settings = official.args
    settings.predictionPath, settings.exportFile = predictions, f"{predictions}/official.json"
    settings.quiet, settings.evalInstLevelScore = True, False
    result = official.evaluateImgLists([official.getPrediction(settings, mask) for mask in masks], masks, settings)
    scores = result["classScores"] | {"mIoU": result["averageScoreClasses"]}
    return {name: 100 * score for name, score in scores.items() if not math.isnan(score)}


def main() -> int:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    program, run, data, *flags = sys.argv[1:]
    images = sorted(map(str, Path(data).glob("leftImg8bit/val/*/*_leftImg8bit.png")))
    masks = sorted(map(str, Path(data).glob("gtFine/val/*/*_gtFine_labelIds.png")))
    if not images or len(images) != len(masks):
        sys.exit(f"{data} has {len(images)} val images and {len(masks)} labelIds files")

    # One image at a time, as predict takes them: other kernels may round a near tie the other way.
    result = last_result(program, "eval", run, "--data", data, "--batch-size", "1", "--deterministic", *flags)
    ours = {name: iou for name, iou in result["class_iou"].items() if iou is not None} | {"mIoU": result["miou"]}
    with tempfile.TemporaryDirectory() as predictions:
        last_result(program, "predict", run, *images, "--out", predictions, "--deterministic", *flags)
        theirs = official_scores(masks, predictions)

    print(f"{'':16}{'halftone':>10}{'official':>10}")
    for name in theirs | ours:
        print(f"{name:16}{ours.get(name, math.nan):10.4f}{theirs.get(name, math.nan):10.4f}")
    agree = ours.keys() == theirs.keys() and all(abs(ours[name] - theirs[name]) <= TOLERANCE for name in ours)
    print(f"The scores of {len(images)} images {'agree' if agree else 'DIFFER'}.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
