"""The reference models from the command line: their list, their recipes, their backbones and their losses."""

import json

from program import DEVICE, EXAMPLES, ON_DEVICE, ProgramTest
from samples import read_records, write_bands, write_squares


class ZooTest(ProgramTest):
    def settings_of(self, run: str) -> dict:
        return json.loads((self.folder / run / "run.json").read_text())["settings"]

    def test_the_list_has_the_published_sizes(self) -> None:
        listed = {line["model"]: line for line in self.lines("models")}
        published = {
            "resnet34": 21_797_672,
            "resnet101": 44_549_160,
            "resnet152": 60_192_808,
            "resnext50_32x4d": 25_028_904,
            "wide_resnet28_10": 36_479_194,
            "mobilenet_v2": 3_504_872,
            "vit_small": 22_050_664,
            "segformer_b2": 27_361_235,
        }
        self.assertEqual({name: listed[name]["parameters"] for name in published}, published)
        self.assertEqual(listed["cascade_mask_rcnn_x152"]["task"], "detection")
        self.assertEqual(listed["deeplabv3plus"]["weights"], ["hf:timm/resnet50.a1_in1k"])
        self.assertRegex(self.call("models").stdout, r"resnet50 +classification +25.56 M")

    def test_the_modern_classifiers_train_on_their_recipes(self) -> None:
        write_bands(self.folder / "pets", count=2, channels=3)
        for model in ("mobilenet_v2", "vit_small"):
            result = self.lines(f"train {model} --data pets --image-size 32 --steps 1 --out {model} {ON_DEVICE}")[-1]
            self.assertEqual((result["steps"], result["skipped_steps"]), (1, 0))
        settings = self.settings_of("vit_small")
        self.assertEqual((settings["optimizer"], settings["decay-on"], settings["clip"]), ("adamw", "weights", 1))
        self.assert_refused("train vit_small --data pets --image-size 8", "16x16")

    def test_a_run_keeps_its_backbone(self) -> None:
        write_squares(self.folder / "squares/train", 4)
        train = f"train deeplabv3 --data squares --batch-size 2 --steps 2 {ON_DEVICE}"
        self.lines(f"{train} --backbone resnet18 --stop-after 1 --out run")
        self.assert_refused(f"train --resume run --backbone resnet34 --device {DEVICE}", "backbone")
        self.assertLess(self.lines(f"train --resume run --device {DEVICE}")[-1]["parameters"], 16e6)
        self.assert_refused(f"{train} --backbone vgg", "resnet101", "vgg")
        self.assert_refused("train resnet8 --data data --backbone resnet18", "no choice")

    def test_segformer_has_its_own_recipe_for_cityscapes(self) -> None:
        write_squares(self.folder / "squares/train", 2, side=32)
        self.lines(
            f"train segformer_b0 --data squares --recipe cityscapes --crop 32 --stop-after 1 --out run {ON_DEVICE}"
        )
        settings = self.settings_of("run")
        self.assertEqual((settings["optimizer"], settings["steps"], settings["lr"]), ("adamw", 160_000, 6e-4))
        self.assertAlmostEqual(settings["backbone-lr"], 6e-5)
        self.assertAlmostEqual(read_records(self.folder / "run/steps.jsonl")[0]["lr"], 6e-4 / 1500)

    def test_ohem_and_dice_change_the_loss(self) -> None:
        self.program = str(EXAMPLES / "own_tasks")
        write_squares(self.folder / "squares/train", 4)

        def last_loss(flags: str) -> float:
            self.lines(f"train segmenter --steps 1 --overwrite --out run {flags} {ON_DEVICE}")
            return read_records(self.folder / "run/steps.jsonl")[-1]["train_loss"]

        self.assertTrue(0.2 < last_loss("--data squares --dice") - last_loss("--data squares") < 1)
        # OHEM keeps at least 100,000 pixels, and drops only those that are right with confidence. After a long
        # training, the whole background would tie, and be kept.
        self.lines(f"train segmenter --data squares --steps 8 --out trained {ON_DEVICE}")
        write_squares(self.folder / "many/train", 8, side=160)
        large = "--data many --weights trained --batch-size 8"
        self.assertGreater(last_loss(f"{large} --ohem"), 1.1 * last_loss(large))
        self.assert_refused("train segmenter --data squares --ohem --label-smoothing 0.1", "--ohem")
        self.assert_refused("train classifier --data data --dice", "segmenters")

    def test_bench_times_inference(self) -> None:
        results = self.lines(f"bench resnet8 --inference --device {DEVICE}")
        self.assertEqual([result["batch_size"] for result in results], [1, 64])
        for result in results:
            self.assertGreater(result["latency_ms"], 0)
            self.assertAlmostEqual(result["images_per_second"] * result["ms"] / 1000 / result["batch_size"], 1, 1)
        self.assert_refused("bench roi_align --inference", "one layer")
