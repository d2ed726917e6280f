"""Detectors: training, scoring and predicting, on images and heads that are small enough for a CPU."""

import json
import random
import struct

from files import read_png, read_safetensors, write_png, write_safetensors
from program import DEVICE, ProgramTest, needs_ranks

# Norms over two pixels make gradients so large that FP16 would skip a dozen steps to find its loss scale.
RUN = f"--device {DEVICE} --deterministic --dtype bf16"
SMALL = f"{RUN} --data coco --min-size 32 --max-size 64 --proposals 4 --box-samples 8 --detections 3"
SCORES = ("samples", "loss", "box_ap", "box_ap50")


class DetectionTest(ProgramTest):
    def setUp(self) -> None:
        """Wide and tall images with a bright square each, but for the last."""
        super().setUp()
        rng = random.Random(0)
        for split, count in (("train", 4), ("val", 3)):
            images, annotations = [], []
            for number in range(count):
                height, width = (40, 60) if number % 2 else (60, 40)
                x, y, side = rng.randrange(10), rng.randrange(10), 28 if number + 1 < count else 0
                rows = [
                    [rng.randrange(50) + 200 * (0 <= u - x < side and 0 <= v - y < side) for u in range(width)]
                    for v in range(height)
                ]
                write_png(self.folder / f"coco/{split}/{number}.png", rows, 1)
                images.append({"id": 10 + number, "file_name": f"{number}.png", "height": height, "width": width})
                outline = [x, y, x + side, y, x + side, y + side, x, y + side]
                found = {"image_id": 10 + number, "category_id": 9, "bbox": [x, y, side, side]}
                annotations += [found | {"segmentation": [outline]}] * (side > 0)
            categories = [{"id": 4, "name": "disc"}, {"id": 9, "name": "square"}]
            truth = {"images": images, "annotations": annotations, "categories": categories}
            (self.folder / f"coco/{split}.json").write_text(json.dumps(truth))

    def test_scale_jitter_and_crops_reach_the_batches(self) -> None:
        flags = "--min-size 32 --max-size 64 --scale-jitter 0.5,3 --crop 32x96"
        shown = self.lines(f"data show coco {flags}")[-1]
        self.assertEqual((shown["model"], shown["shape"]), ("mask_rcnn", [4, 3, 32, 96]))
        self.assert_refused("data show coco --crop 40", "multiples of 32")

    def test_a_run_is_scored_and_draws_what_it_finds(self) -> None:
        trained = self.lines(f"train mask_rcnn {SMALL} --steps 2 --out run")[-1]
        self.assertEqual((trained["samples"], trained["split"], trained["skipped_steps"]), (3, "val", 0))
        scored = self.lines(f"eval run {RUN} --data coco --out results")[-1]
        for key in (*SCORES, "mask_ap"):
            self.assertEqual(scored[key], trained[key], key)
        self.assertIsNone(scored["box_ap_large"])
        self.assertEqual(scored["class_box_ap"], {"disc": None, "square": scored["box_ap"]})
        boxes, masks, truth = (
            json.loads((self.folder / f"results/{name}.json").read_text()) for name in ("boxes", "masks", "truth")
        )
        self.assertEqual([each["score"] for each in boxes], [each["score"] for each in masks])
        self.assertEqual({each["image_id"] for each in boxes}, {10, 11, 12})
        self.assertLessEqual({each["category_id"] for each in boxes}, {4, 9})
        self.assertEqual([each["category_id"] for each in truth["annotations"]], [9, 9])

        (shown,) = self.lines(f"predict run coco/val/1.png {RUN} --threshold 0")
        best = next(each for each in boxes if each["image_id"] == 11)
        x, y, width, height = best["bbox"]
        for printed, written in zip(shown["objects"][0]["box"], (x, y, x + width, y + height), strict=True):
            self.assertAlmostEqual(printed, written, delta=0.1)
        overlay = read_png(self.folder / shown["overlay"])
        self.assertTrue(any(row[0::3] != row[1::3] for row in overlay))
        (nothing,) = self.lines(f"predict run coco/val/1.png {RUN} --threshold 100 --detections 1")
        self.assertEqual(nothing["objects"], [])
        self.assertEqual(
            [row[0::3] for row in read_png(self.folder / nothing["overlay"])], read_png(self.folder / "coco/val/1.png")
        )

        weights = read_safetensors(self.folder / "run/model.safetensors")
        # R15: with a head that favours the background, every score is below the detector's own floor of 5%.
        bias = "roi_heads.box_predictor.cls_score.bias"
        shy = weights | {bias: (weights[bias][0], struct.pack("<3f", 12, 0, 0))}
        write_safetensors(self.folder / "run/model.safetensors", shy)
        (faint,) = self.lines(f"predict run coco/val/1.png {RUN} --threshold 0")
        self.assertEqual([each["score"] < 5 for each in faint["objects"]], [True] * 3)

        body = {name.removeprefix("backbone.body."): each for name, each in weights.items() if ".body." in name}
        write_safetensors(self.folder / "resnet.safetensors", body)
        self.lines(f"train faster_rcnn {SMALL} --steps 1 --weights resnet.safetensors --out tuned")
        tuned = read_safetensors(self.folder / "tuned/model.safetensors")
        for name in (
            "layer1.0.conv1.weight",
            "layer3.0.bn1.weight",
            "layer3.0.bn1.running_mean",
            "layer3.0.conv1.weight",
        ):
            is_kept = tuned[f"backbone.body.{name}"][1] == body[name][1]
            self.assertEqual(is_kept, name != "layer3.0.conv1.weight", name)

    def test_a_resumed_run_ends_as_an_unbroken_one(self) -> None:
        recipe = f"train faster_rcnn {SMALL} --steps 2 --amp O2"
        whole = self.lines(f"{recipe} --out whole")[-1]
        self.lines(f"{recipe} --stop-after 1 --out parts")
        self.assert_refused("train --resume parts --box-samples 16", "box-samples 8")
        resumed = self.lines(f"train --resume parts --device {DEVICE}")[-1]
        self.assertEqual([resumed[key] for key in SCORES], [whole[key] for key in SCORES])
        self.assertNotIn("mask_ap", whole)

    @needs_ranks
    def test_ranks_share_buckets_and_scores(self) -> None:
        trained = self.lines(f"train mask_rcnn {SMALL} --steps 2 --nproc 2 --sync-bn --out run")[-1]
        alone = self.lines(f"eval run {RUN} --data coco")[-1]
        self.assertAlmostEqual(alone["loss"], trained["loss"], delta=1e-3 * trained["loss"])
        self.assertEqual(alone["box_ap"], trained["box_ap"])

    def test_the_largest_detector_fits_a_card_of_8_gb(self) -> None:
        full, half = (self.lines(f"memory mask_rcnn_x152 --amp {level}")[-1] for level in ("O0", "O2"))
        self.assertLess(half["peak_mib"], 7000)
        self.assertLess(half["categories"]["activations"], 0.55 * full["categories"]["activations"])
        self.assertLess(self.lines("memory cascade_mask_rcnn_x152 --amp O2")[-1]["peak_mib"], 7000)

    def test_data_and_flags_of_another_kind_are_refused(self) -> None:
        counts = self.lines("data check coco")[-1]["splits"]["train"]
        self.assertEqual(counts, {"samples": 4, "class_counts": {"disc": 0, "square": 3}, "crowds": 0})
        self.assert_refused("train resnet8 --data coco", "needs a detector")
        self.assert_refused("train deeplabv3 --data coco", "read as coco")
        self.assert_refused("train faster_rcnn --data data", "no objects")
        self.assert_refused("train resnet8 --data data --min-size 32", "--min-size", "for detectors")
        self.assert_refused("train faster_rcnn --data coco --auxiliary", "--auxiliary", "is a detector")
        self.assert_refused("train faster_rcnn --data coco --min-size 64 --max-size 32", "--max-size")
