"""Validation splits, the best epoch, scores by class, and what the report and predict show of them."""

import base64
import json
import re
import shutil
from collections import Counter

from files import read_png
from program import DEVICE, ON_DEVICE, OwnModelsTest
from samples import PETS, read_floats, read_records, write_bands


class ValidationTest(OwnModelsTest):
    def write_contrary_splits(self) -> None:
        """Two classes have each other's images in val, so its loss grows with training."""
        for split in ("train", "val", "test"):
            write_bands(self.folder / "pets" / split, count=4 if split == "val" else 8)
        val = self.folder / "pets/val"
        for old, new in (("cat", "spare"), ("dog", "cat"), ("spare", "dog")):
            (val / old).rename(val / new)

    def test_held_out_images_are_stratified_seeded_and_kept(self) -> None:
        write_bands(self.folder / "pets", ("cat",), 20)
        write_bands(self.folder / "pets", ("dog", "fox"), 10)

        def held_out(run: str) -> list[str]:
            return read_records(self.folder / run / "run.json")[0]["held_out"]

        for run, seed in (("a", 1), ("b", 1), ("c", 2)):
            result = self.result(
                f"train classifier --data pets --val-fraction 0.2 --seed {seed} --stop-after 2 --out {run}"
            )
        self.assertEqual((result["split"], result["samples"], result["val_samples"]), ("val", 8, 8))
        self.assertEqual(Counter(name.split("/")[0] for name in held_out("a")), {"cat": 4, "dog": 2, "fox": 2})
        self.assertEqual(held_out("a"), held_out("b"))
        self.assertNotEqual(held_out("a"), held_out("c"))

        write_bands(self.folder / "pets", ("fox",), 12)
        resumed = self.result("train --resume a")
        self.assertEqual((held_out("a"), resumed["samples"]), (held_out("b"), 8))
        self.assertEqual(self.result("eval a --data pets")["loss"], resumed["loss"])
        self.assertEqual(self.result("eval a --data pets --split train")["samples"], 34)
        self.assert_refused("eval a --data pets --split test", "no test split")
        self.assert_refused("train --resume b --val-fraction 0.3", "val-fraction 0.2")
        self.assert_refused("train classifier --data pets --val-fraction 0.001", "holds none out")

    def test_held_out_images_are_known_wherever_the_data_is(self) -> None:
        write_bands(self.folder / "pets")
        self.result("train classifier --data pets --val-fraction 0.25 --epochs 3 --stop-after 1 --out run")
        shutil.move(self.folder / "pets", self.folder / "moved")
        scored = self.result("eval run --data moved")
        self.assertEqual((scored["split"], scored["samples"]), ("val", 6))
        write_bands(self.folder / "namesakes")
        other = self.call(f"eval run --data namesakes {ON_DEVICE}")
        self.assertIn("on 24 namesakes images", other.stdout)
        self.assertIn("6 of the 6 names", other.stderr)

        self.assert_refused("train --resume run", "has moved", "--data")
        self.assert_refused("train --resume run --data moved --epochs 2", "epochs 3 (steps 3)", "shortened")
        resumed = self.call(f"train --resume run --data moved --overwrite {ON_DEVICE}")
        self.assertIn("--overwrite is ignored", resumed.stderr)
        self.assertIn("after 3 steps", resumed.stdout)

    def test_photographs_are_scaled_for_a_run_of_fit(self) -> None:
        write_bands(self.folder / "pets")
        trained = self.result("train classifier --data pets --image-size 4 --epochs 1 --out run")
        # fit() records the size of its images, but is not told that they were scaled.
        (run,) = read_records(self.folder / "run/run.json")
        run["image_size"], run["settings"]["fit"] = 0, True
        (self.folder / "run/run.json").write_text(json.dumps(run))
        self.assertEqual(self.result("eval run --data pets")["loss"], trained["loss"])

    def test_only_scores_warn_of_a_missing_test_split_and_once(self) -> None:
        write_bands(self.folder / "pets")
        compared = self.call(f"compare classifier --data pets --steps 1 --device {DEVICE}")
        self.assertEqual(compared.stderr.count("no test split"), 1)
        planned = self.call("memory classifier --data pets --amp O0")
        self.assertEqual((planned.returncode, planned.stderr), (0, ""))

    def test_a_weighted_class_may_have_a_comma(self) -> None:
        write_bands(self.folder / "pets", ("a,b", "c"))
        named, listed = (
            self.result(f"train classifier --data pets --steps 2 --class-weights {weights} --out run{number}")["loss"]
            for number, weights in enumerate(("c=2,a,b=9", "9,2"))
        )
        self.assertEqual(named, listed)

    def test_a_constant_rate_has_an_axis_around_it(self) -> None:
        self.result("train classifier --data data --steps 4 --schedule constant --warmup 0 --out run")
        chart = (self.folder / "run/report.html").read_text().split('aria-label="Learning rate"')[1].split("</svg>")[0]
        ticks = [float(tick) for tick in re.findall(r'"end">([^<]*)<', chart)]
        self.assertTrue(0 <= ticks[0] < 0.01 < ticks[-1] < 0.02, ticks)

    def test_r10_val_picks_the_best_epoch_and_test_keeps_its_keys(self) -> None:
        self.write_contrary_splits()
        *epochs, result = self.lines(f"train classifier --data pets --epochs 6 --lr 0.002 --out run {ON_DEVICE}")
        self.assertEqual((result["split"], result["samples"], result["val_samples"]), ("test", 24, 12))
        best = max(epochs, key=lambda epoch: epoch["val_accuracy"])
        self.assertEqual((result["best_epoch"], result["best_score"]), (best["epoch"], best["val_accuracy"]))
        self.assertLess(best["epoch"], 6)
        self.assertEqual(self.result("eval run --data pets")["loss"], result["loss"])
        scored = self.result("eval run --data pets --split val --best")
        self.assertEqual((scored["split"], scored["loss"], scored["steps"]), ("val", best["val_loss"], best["steps"]))
        self.assertIn("on 12 val images", self.call("eval run --data pets/val").stdout)
        self.assertIn(f"best: epoch {best['epoch']}<", (self.folder / "run/report.html").read_text())
        self.assert_refused("train classifier --data pets --val-fraction 0.2", "val split of its own")

        self.result(f"train classifier --data pets --epochs 6 --lr 0.002 --out parts --stop-after {best['steps']}")
        stopped = read_floats(self.folder / "parts/model.safetensors")
        self.result("train --resume parts")
        for run in ("run", "parts"):
            self.assertEqual(read_floats(self.folder / run / "best.safetensors"), stopped)

    def test_patience_and_sparse_scoring(self) -> None:
        self.write_contrary_splits()
        result = self.result("train classifier --data pets --epochs 40 --patience 3 --out run")
        self.assertEqual((result["finished"], result["stopped_early"]), (True, True))
        self.assertEqual(result["steps"], result["best_epoch"] + 3)
        self.assertEqual(self.result("train --resume run")["steps"], result["steps"])
        self.assertEqual(self.result("train --resume run --patience 0")["steps"], 40)
        epochs = self.lines(f"train classifier --data pets --epochs 5 --eval-every 2 {ON_DEVICE}")[:-1]
        self.assertEqual([epoch["epoch"] for epoch in epochs if "val_accuracy" in epoch], [2, 4, 5])

    def test_confusion_and_mistakes_agree_with_predict(self) -> None:
        write_bands(self.folder / "pets/train")
        write_bands(self.folder / "pets/test", count=4)
        wrong = "dog/<b>&.png"
        (self.folder / "pets/test/fox/0.png").rename(self.folder / "pets/test" / wrong)
        result = self.result("train classifier --data pets --out run")
        counts = [[0] * 3 for _ in PETS]
        lines = self.lines(f"predict run pets/test --batch-size 5 --logits --out shown {ON_DEVICE}")
        for line in lines:
            counts[PETS.index(line["image"].split("/")[2])][line["classes"][0]["index"]] += 1
        self.assertEqual(result["confusion"], counts)
        self.assertEqual(result["class_accuracy"], {"cat": 100, "dog": 80, "fox": 100})
        self.assertEqual([(each["name"], each["predicted"]) for each in result["mistakes"]], [(wrong, "fox")])

        page = (self.folder / "run/report.html").read_text()
        self.assertNotIn("<b>&", page)
        (picture,) = re.findall(r'src="data:image/png;base64,([^"]*)"', page)
        (self.folder / "shown.png").write_bytes(base64.b64decode(picture))
        self.assertEqual(read_png(self.folder / "shown.png"), read_png(self.folder / "pets/test" / wrong))

        # Files of one name in several folders each get a picture, with the image above its legend.
        self.assertEqual(len({line["overlay"] for line in lines}), 12)
        image, overlay = (read_png(self.folder / lines[-1][key]) for key in ("image", "overlay"))
        self.assertEqual([row[0:24:3] for row in overlay[:8]], image)
        self.assertIn(0, [value for row in overlay[8:] for value in row[40:]])
        alone = self.result(f"predict run {lines[-1]['image']} --logits")
        for one, batched in zip(alone["logits"], lines[-1]["logits"], strict=True):
            self.assertAlmostEqual(one, batched, delta=1e-4)
