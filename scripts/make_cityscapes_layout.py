#!/usr/bin/env python3
"""Makes a set in Cityscapes' layout and size from CamVid, for measuring the loader. Needs numpy and OpenCV.

Each frame is an enlarged part of a CamVid frame. Noise brings its PNG to the size of a photograph's, since smooth
pictures would decode too fast.
"""

import argparse
import multiprocessing
import os
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

# For CamVid's sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist and void.
LABEL_IDS = np.array([23, 11, 17, 7, 8, 21, 20, 13, 26, 24, 25, 0], np.uint8)
FRAMES_PER_CITY = 200
NOISE_MARGIN = 64


@cache
def noise(height: int, width: int) -> Any:
    return np.random.default_rng(0).integers(0, 3, (height + NOISE_MARGIN, width, 3), np.uint8)


def write(path: Path, image: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not cv2.imwrite(str(path), image):
        raise OSError(f"{path} cannot be written")


def make_frame(args: argparse.Namespace, split: str, sources: list[Path], index: int) -> None:
    source = sources[index % len(sources)]
    image = cv2.imread(str(source))
    mask = cv2.imread(str(args.camvid / f"{split}annot" / f"{source.stem}.png"), cv2.IMREAD_GRAYSCALE)
    if image is None or mask is None:
        raise OSError(f"{source} or its mask cannot be read")
    rng = np.random.default_rng(index)
    rows = min(mask.shape[1] * args.height // args.width, mask.shape[0])
    top = rng.integers(mask.shape[0] - rows + 1)
    size = (args.width, args.height)
    image = cv2.resize(image[top : top + rows], size, interpolation=cv2.INTER_LINEAR)
    mask = cv2.resize(LABEL_IDS[mask[top : top + rows].astype(np.uint8)], size, interpolation=cv2.INTER_NEAREST_EXACT)
    shift = rng.integers(NOISE_MARGIN)
    image = cv2.add(image, noise(args.height, args.width)[shift : shift + args.height])

    city = f"{split}city{index // FRAMES_PER_CITY}"
    name = f"{split}/{city}/{city}_{index:06}_000019"
    write(args.out / "leftImg8bit" / f"{name}_leftImg8bit.png", image)
    write(args.out / "gtFine" / f"{name}_gtFine_labelIds.png", mask)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("camvid", type=Path, help="the folder with train, trainannot, val and valannot")
    parser.add_argument("out", type=Path)
    parser.add_argument("--train", type=int, default=2975, help="frames (default: %(default)s)")
    parser.add_argument("--val", type=int, default=500, help="frames (default: %(default)s)")
    parser.add_argument("--height", type=int, default=1024)
    parser.add_argument("--width", type=int, default=2048)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        for split, count in (("train", args.train), ("val", args.val)):
            sources = sorted((args.camvid / split).glob("*.*"))
            if not sources:
                parser.error(f"{args.camvid / split} has no images")
            pool.map(partial(make_frame, args, split, sources), range(count))


if __name__ == "__main__":
    main()
