"""Segmenters: training, scoring and predicting."""

import json
import math
import random

from files import Rows, read_png, read_safetensors, write_png, write_safetensors
from program import DEVICE, ProgramTest, needs_ranks

# Cityscapes' ids, with a colour for each. 4 is one of those that are not scored.
COLOURS = {7: (200, 40, 40), 26: (40, 200, 40), 33: (40, 40, 200), 4: (0, 0, 0)}
NAMES = {7: "road", 26: "car", 33: "bicycle"}
SIDE = 32


def scene(seed: int, width: int = SIDE) -> tuple[Rows, Rows]:
    """A noisy image and its ids: two halves of different classes, and a void top row."""
    rng = random.Random(seed)
    left, right = rng.sample(sorted(NAMES), 2)
    ids = [[4 if y == 0 else left if 2 * x < width else right for x in range(width)] for y in range(SIDE)]
    return [[value + rng.randrange(50) for each in row for value in COLOURS[each]] for row in ids], ids


class SegmentationTest(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        for split, seeds in (("train", range(8)), ("val", range(8, 11))):
            for seed in seeds:
                image, ids = scene(seed)
                name = f"{split}/ulm/ulm_{seed:06}_000019"
                write_png(self.folder / f"city/leftImg8bit/{name}_leftImg8bit.png", image, 3)
                write_png(self.folder / f"city/gtFine/{name}_gtFine_labelIds.png", ids, 1)

    def segment(self, flags: str, model: str = "densenet121_seg") -> list[dict]:
        return self.lines(f"train {model} --device {DEVICE} --deterministic {flags}")

    def settings(self, run: str) -> dict:
        return json.loads((self.folder / run / "run.json").read_text())["settings"]

    def predict(self, images: str, flags: str = "") -> list[Rows]:
        lines = self.lines(f"predict run {images} --device {DEVICE} --deterministic {flags}")
        return [read_png(self.folder / line["labels"]) for line in lines]

    def assert_scores_match_predictions(self, flags: str) -> dict:
        images = " ".join(f"city/leftImg8bit/val/ulm/ulm_{seed:06}_000019_leftImg8bit.png" for seed in range(8, 11))
        pairs = [
            pair
            for seed, predicted in zip(range(8, 11), self.predict(images, flags), strict=True)
            for rows in zip(scene(seed)[1], predicted, strict=True)
            for pair in zip(*rows, strict=True)
            if pair[0] in NAMES
        ]
        ious = {
            each: 100 * pairs.count((each, each)) / sum(each in pair for pair in pairs)
            for each in {each for pair in pairs for each in pair}
        }
        (result,) = self.lines(f"eval run --data city --device {DEVICE} --deterministic --batch-size 1 {flags}")
        self.assertEqual(sum(iou is not None for iou in result["class_iou"].values()), len(ious))
        for each, name in NAMES.items():
            self.assertAlmostEqual(result["class_iou"][name], ious[each], delta=1e-4)
        self.assertAlmostEqual(result["miou"], sum(ious.values()) / len(ious), delta=1e-4)
        return result

    def test_l6_a_run_learns_and_its_scores_are_those_of_its_exported_ids(self) -> None:
        *epochs, result = self.segment("--data city --recipe plain --amp O0 --batch-size 4 --epochs 8 --out run")
        self.assertEqual((result["steps"], result["samples"], result["split"]), (16, 3, "val"))
        self.assertLess(epochs[-1]["train_loss"], epochs[0]["train_loss"] / 2)
        self.assertGreater(result["miou"], 50)
        self.assertGreater(epochs[-1]["images_per_second"], 0)
        self.assertIn("bicycle", (self.folder / "run/report.html").read_text())
        self.assertIn(b"iou/road", next((self.folder / "run").glob("events.out.*")).read_bytes())

        plain = self.assert_scores_match_predictions("--amp O0")
        self.assertAlmostEqual(plain["loss"], result["loss"], delta=1e-4)
        self.assertEqual(len(list((self.folder / "predictions").glob("ulm_000008_000019*.png"))), 1)
        overlay = read_png(self.folder / "predictions/overlay_ulm_000008_000019.png")
        label = read_png(self.folder / "predictions/ulm_000008_000019_labelIds.png")[9][0]
        colour = {7: (128, 64, 128), 26: (0, 0, 142), 33: (119, 11, 32)}[label]
        self.assertEqual(overlay[9][:3], [(a + b) // 2 for a, b in zip(scene(8)[0][9][:3], colour, strict=True)])
        scanned = self.assert_scores_match_predictions("--amp O0 --scales 1,1.25 --window 32")
        self.assertNotEqual(scanned["loss"], plain["loss"])

        # Windows that do not overlap see what separate images would, and with --flip a mirror changes nothing.
        left, right = scene(20)[0], scene(21)[0]
        mirrored = [[value for x in reversed(range(SIDE)) for value in row[3 * x : 3 * x + 3]] for row in left]
        wide = [a + b for a, b in zip(left, right, strict=True)]
        for name, rows in (("left", left), ("right", right), ("wide", wide), ("mirrored", mirrored)):
            write_png(self.folder / f"{name}.png", rows, 3)
        flags = "--amp O0 --window 32 --stride 32 --flip"
        first, second, both, other_way = self.predict("left.png right.png wide.png mirrored.png", flags)
        self.assertEqual(both, [a + b for a, b in zip(first, second, strict=True)])
        self.assertEqual(other_way, [row[::-1] for row in first])
        self.assertGreater(len({each for row in first for each in row}), 1)

        self.assert_refused("eval run --data city --stride 8", "--stride", "--window")
        self.assert_refused("eval run --data city --window 32 --stride 40", "gaps")
        self.assert_refused("eval run --data city --scales 1,0", "--scales")
        self.assert_refused("predict run left.png city/../left.png", "would replace")

    def test_the_cityscapes_recipe_resumes_bit_for_bit(self) -> None:
        recipe = "--data city --crop 64x40 --batch-size 2 --steps 3 --amp O0 --cache 1MiB"
        self.segment(f"{recipe} --out whole")
        self.segment(f"{recipe} --out broken --stop-after 2")
        self.assert_refused("train --resume broken --crop 32", "crop")
        result = self.lines(f"train --resume broken --device {DEVICE}")[-1]
        self.assertEqual((result["steps"], result["skipped_steps"]), (3, 0))
        weights = [(self.folder / run / "model.safetensors").read_bytes() for run in ("whole", "broken")]
        self.assertTrue(weights[0] == weights[1])
        settings = self.settings("broken")
        self.assertEqual([settings[key] for key in ("recipe", "optimizer", "lr")], ["cityscapes", "sgd", 0.01])

    def test_mixed_sizes_with_an_auxiliary_head_and_a_bare_backbone(self) -> None:
        for seed in range(3):
            image, ids = scene(seed, width=24 + 8 * seed)
            write_png(self.folder / f"own/images/{seed}.png", image, 3)
            write_png(self.folder / f"own/masks/{seed}.png", [[each % 5 for each in row] for row in ids], 1)
        recipe = "--data own --void-label 4 --batch-size 2 --steps 1 --optimizer sgd --amp O0"
        epoch, result = self.segment(f"{recipe} --auxiliary --out run", "deeplabv3")
        self.assertEqual((self.settings("run")["crop"], list(result["class_iou"])), ("32x32", ["0", "1", "2", "3"]))
        # Fresh heads give every class about the same score.
        self.assertAlmostEqual(epoch["train_loss"], 1.4 * math.log(4), delta=0.3)
        (labels,) = self.predict("own/images/2.png", "--amp O0")
        self.assertEqual((len(labels), len(labels[0])), (32, 40))

        trained = read_safetensors(self.folder / "run/model.safetensors")
        self.assertIn("aux_classifier.4.weight", trained)
        backbone = {name[9:]: each for name, each in trained.items() if name.startswith("backbone.")}
        write_safetensors(self.folder / "resnet", backbone | {"fc.bias": backbone["bn1.bias"]})
        self.segment(f"{recipe} --seed 1 --weights resnet --freeze backbone --out tuned", "deeplabv3")
        name = "backbone.layer4.2.conv3.weight"
        self.assertTrue(read_safetensors(self.folder / "tuned/model.safetensors")[name][1] == trained[name][1])

    def test_synthetic_masks_and_the_old_names_of_densenet(self) -> None:
        recipe = "--data synthetic --crop 32 --batch-size 2 --steps 1 --amp O0"
        result = self.segment(f"{recipe} --out run")[-1]
        self.assertEqual((len(result["class_iou"]), self.settings("run")["optimizer"]), (19, "adam"))
        trained = read_safetensors(self.folder / "run/model.safetensors")
        old = {name: each for name, each in trained.items() if name.startswith("features.")}
        for layer in ("norm1", "conv1", "norm2", "conv2"):
            old = {name.replace(f".{layer}.", f".{layer[:4]}.{layer[4]}."): each for name, each in old.items()}
        write_safetensors(self.folder / "densenet", old)
        self.segment(f"{recipe} --seed 1 --weights densenet --freeze features --out tuned")
        name = "features.denseblock3.denselayer7.conv2.weight"
        self.assertTrue(read_safetensors(self.folder / "tuned/model.safetensors")[name][1] == trained[name][1])

    @needs_ranks
    def test_several_ranks_train_and_score_as_one(self) -> None:
        recipe = "--data city --recipe plain --batch-size 4 --steps 1 --amp O0"
        alone, _ = self.segment(f"{recipe} --out alone")
        shared, _ = self.segment(f"{recipe} --out run --nproc 2 --sync-bn")
        self.assertAlmostEqual(shared["train_loss"], alone["train_loss"], delta=1e-3)
        scoring = f"eval run --data city --device {DEVICE} --deterministic --amp O0 --batch-size 1"
        one, two = (self.lines(f"{scoring} --nproc {ranks}")[0] for ranks in (1, 2))
        self.assertEqual(one | {"ranks": 2}, two)

    def test_data_check_counts_pixels_and_bad_input_names_its_cause(self) -> None:
        (report,) = self.lines("data check city")
        self.assertEqual((report["format"], list(report["splits"])), ("cityscapes", ["train", "val"]))
        ids = [each for seed in range(8) for row in scene(seed)[1] for each in row]
        train = report["splits"]["train"]
        self.assertEqual((train["class_counts"]["car"], train["ignored_pixels"]), (ids.count(26), ids.count(4)))

        self.assert_refused("train resnet8 --data city", "city", "segmenter")
        self.assert_refused("train resnet8 --data data --crop 8", "--crop", "classifier")
        self.assert_refused("train deeplabv3 --data data", "no masks")
        self.assert_refused("train deeplabv3 --data city --crop 8x", "--crop", "HEIGHTxWIDTH")
        self.assert_refused("train deeplabv3 --data city --image-size 8", "--crop")
        mask = self.folder / "city/gtFine/val/ulm/ulm_000009_000019_gtFine_labelIds.png"
        write_png(mask, scene(9)[0], 3)
        self.assert_refused("train deeplabv3 --data city", mask.name, "colour")
        self.assert_refused("data check city", mask.name)
        self.assertFalse((self.folder / "runs").exists())
