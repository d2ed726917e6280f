#!/usr/bin/env python3
"""Checks that pycocotools, which this needs, reads a detector's results files and gives them the same precisions."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

NAMES = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
TOLERANCE = 1e-4


def precisions(truth: Path, results: Path, kind: str) -> list[float]:
    """-1 where there are no such objects."""
    with contextlib.redirect_stdout(None):
        objects = COCO(truth)
        evaluation = COCOeval(objects, objects.loadRes(str(results)), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return list(evaluation.stats[: len(NAMES)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("run")
    parser.add_argument("data")
    given = parser.parse_args()
    worst = 0.0
    with tempfile.TemporaryDirectory() as out:
        command = [given.program, "eval", given.run, "--data", given.data, "--out", out, "--json"]
        ours = json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)
        for outline, file, kind in (("box", "boxes.json", "bbox"), ("mask", "masks.json", "segm")):
            if f"{outline}_ap" not in ours:
                continue
            for name, theirs in zip(NAMES, precisions(Path(out, "truth.json"), Path(out, file), kind), strict=True):
                percent = ours[f"{outline}_{name}"]
                own = -1 if percent is None else percent / 100
                worst = max(worst, abs(own - theirs))
                print(f"{outline}_{name}: {own:.6f} here, {theirs:.6f} in pycocotools")
    print(f"The largest difference is {worst:.1e}")
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
