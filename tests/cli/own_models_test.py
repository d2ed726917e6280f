"""Programs that register their own models, and one that calls fit(). Scores are recomputed here from predictions."""

import math
import random
import struct
import subprocess

from files import read_png, write_safetensors
from program import DEVICE, EXAMPLES, ON_DEVICE, PROGRAM, OwnModelsTest, needs_ranks
from samples import read_floats, write_bands, write_squares, write_tensors


class OwnModelsAndTasksTest(OwnModelsTest):
    def write_vectors(self, name: str, key: str, target_of) -> list:
        """Samples of five floats. Returns the test split's targets."""
        rng = random.Random(0)
        for split, count in (("train", 128), ("test", 37)):
            inputs = [[rng.gauss(0, 1) for _ in range(5)] for _ in range(count)]
            targets = [target_of(each) for each in inputs]
            write_tensors(self.folder / name / f"{split}.safetensors", inputs=inputs, **{key: targets})
        return targets

    def check_the_commands(self, ranks: str) -> None:
        self.program = str(EXAMPLES / "own_trainer" / "own_trainer")
        write_bands(self.folder / "pets")
        recipe = f"my_net --data pets --batch-size 8 --epochs 6 --lr 0.02 {ranks}"
        whole = self.result(f"train {recipe} --out whole")
        self.assertEqual((whole["model"], whole["accuracy"], whole["ranks"]), ("my_net", 100, 2 if ranks else 1))
        self.result(f"train {recipe} --out parts --stop-after 7")
        self.assertEqual(self.result(f"train --resume parts {ranks}")["loss"], whole["loss"])
        self.assertAlmostEqual(self.result(f"eval parts --data pets {ranks}")["loss"], whole["loss"], delta=1e-5)
        for line in self.lines(f"predict parts pets {ON_DEVICE}"):
            self.assertEqual(line["classes"][0]["class"], line["image"].split("/")[1])
        levels = self.lines(f"compare my_net --data pets --steps 1 --device {DEVICE} --deterministic {ranks}")
        self.assertEqual([line["amp"] for line in levels], ["O0", "O1", "O2", "O3", "O2", "O2"])
        (memory,) = self.lines("memory my_net --data pets --batch-size 8 --amp O0")
        self.assertEqual((memory["batch_size"], memory["input_shape"], memory["classes"]), (8, [1, 8, 8], 3))
        self.assertAlmostEqual(memory["categories"]["weights"] * 2**20 / 4 / whole["parameters"], 1, delta=0.1)

    def test_a_network_gets_every_command(self) -> None:
        self.check_the_commands("")
        self.assertGreater(self.result("bench my_net --batch-size 2")["ms"], 0)
        self.program = PROGRAM
        self.assert_refused("eval parts --data pets", "my_net", "no such model")

    @needs_ranks
    def test_a_network_gets_every_command_on_two_ranks(self) -> None:
        self.check_the_commands("--nproc 2")

    def test_regression(self) -> None:
        targets = self.write_vectors("sums", "targets", lambda x: [x[0] + x[1], 2 * x[2]])
        result = self.result("train regressor --data sums --out run")
        lines = self.lines(f"predict run sums/test.safetensors {ON_DEVICE}")
        errors = [
            a - b for line, row in zip(lines, targets, strict=True) for a, b in zip(line["values"], row, strict=True)
        ]
        self.assertAlmostEqual(result["rmse"], math.sqrt(sum(e * e for e in errors) / len(errors)), delta=1e-5)
        self.assertAlmostEqual(result["mae"], sum(map(abs, errors)) / len(errors), delta=1e-5)
        self.assertLess(result["rmse"], 0.3)
        self.assertEqual(self.lines("memory regressor --data sums")[0]["input_shape"], [5])
        self.assertIn("tensors, samples fp32 [5]\ntrain: 128 samples\n", self.call("data check sums").stdout)
        self.assert_refused("memory regressor", "needs --data")
        self.assert_refused("train regressor --data data", "class labels", "regression")
        self.assert_refused("train classifier --data sums", "not class labels")
        self.assert_refused("train regressor --data sums --label-smoothing 0.1", "--label-smoothing")
        write_tensors(self.folder / "wide.safetensors", inputs=[[0.0] * 6])
        self.assert_refused("predict run wide.safetensors", "fp32 [6]", "fp32 [5]")

    def test_multi_label(self) -> None:
        targets = self.write_vectors("tags", "targets", lambda x: [float(value > 0) for value in x[:3]])
        names = ["sky", "sea", "sand"]
        (self.folder / "tags/classes.txt").write_text("\n".join(names))
        result = self.result("train tagger --data tags --epochs 3 --out run")
        lines = self.lines(f"predict run tags/test.safetensors {ON_DEVICE}")
        found = [{each["class"] for each in line["classes"]} for line in lines]
        truth = [{name for name, present in zip(names, row, strict=True) if present} for row in targets]
        pairs = list(zip(found, truth, strict=True))
        f1 = 200 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)
        self.assertAlmostEqual(result["f1"], f1, delta=1e-3)
        self.assertAlmostEqual(result["exact_match"], 100 * sum(a == b for a, b in pairs) / len(pairs), delta=1e-3)
        self.assertGreater(f1, 80)

    def test_a_loss_and_metrics_of_ones_own(self) -> None:
        targets = self.write_vectors("noisy", "targets", lambda x: [x[0] + math.sin(1000 * x[1])])
        *epochs, result = self.lines(f"train quantile --data noisy --epochs 4 --lr 0.03 --out run {ON_DEVICE}")
        lines = self.lines(f"predict run noisy/test.safetensors {ON_DEVICE}")
        gaps = [row[0] - line["values"][0] for line, row in zip(lines, targets, strict=True)]
        self.assertAlmostEqual(result["loss"], sum(max(0.9 * g, -0.1 * g) for g in gaps) / len(gaps), delta=1e-5)
        self.assertAlmostEqual(result["covered"], sum(g <= 0 for g in gaps) / len(gaps), delta=1e-5)
        self.assertEqual(result["best_epoch"], min(epochs, key=lambda epoch: epoch["pinball"])["epoch"])

    def test_targets_that_would_broadcast_are_refused(self) -> None:
        self.write_vectors("flat", "targets", lambda x: x[0])
        self.assert_refused("train quantile --data flat", "[64, 1]", "[64]", "broadcast")
        self.assertLess(self.result("train regressor --data flat --epochs 4")["rmse"], 0.3)

    def test_values_that_cannot_be_learnt_are_named(self) -> None:
        self.write_vectors("signs", "targets", lambda x: [math.copysign(1, x[0])])
        self.assert_refused("train tagger --data signs", "has -1 in its target", "from 0")
        good, bad = [[0.0], [1.0], [1.0]], [[0.0], [1.0], [math.nan]]
        write_tensors(self.folder / "input/train.safetensors", inputs=bad, targets=good)
        write_tensors(self.folder / "target/train.safetensors", inputs=good, targets=bad)
        for part in ("input", "target"):
            for command in ("data check", "train regressor --data"):
                self.assert_refused(f"{command} {part}", f"train sample 2 has nan in its {part}")
        own = self.call(f"train quantile --data target --epochs 2 --image-size 8 {ON_DEVICE}")
        for warning in ("sample 2 has nan", "pinball is not finite", "--image-size is ignored"):
            self.assertEqual(own.stderr.count(warning), 1, own.stderr)

    def test_doubles_are_read_as_floats(self) -> None:
        values = [0.1, -2.5, 3.0]
        column = [[value] for value in values]
        write_tensors(self.folder / "floats/train.safetensors", inputs=column, targets=column)
        entry = ({"dtype": "F64", "shape": [3, 1]}, struct.pack("<3d", *values))
        (self.folder / "doubles").mkdir()
        write_safetensors(self.folder / "doubles/train.safetensors", {"inputs": entry, "targets": entry})
        floats, doubles = (self.result(f"train regressor --data {name} --epochs 1") for name in ("floats", "doubles"))
        self.assertEqual(doubles["rmse"], floats["rmse"])

    def test_segmentation(self) -> None:
        write_squares(self.folder / "squares", 12)
        result = self.result("train segmenter --data squares --epochs 3 --out run")
        counts = [[0, 0], [0, 0]]
        for line in self.lines(f"predict run squares/images {ON_DEVICE}"):
            mask = read_png(self.folder / line["image"].replace("images", "masks"))
            for row, predicted in zip(mask, read_png(self.folder / line["labels"]), strict=True):
                for label, guess in zip(row, predicted, strict=True):
                    counts[label][guess] += 1
        self.assertEqual(result["confusion"], counts)
        self.assertAlmostEqual(result["class_accuracy"]["1"], 100 * counts[1][1] / sum(counts[1]), delta=1e-3)

    @needs_ranks
    def test_fit_trains_on_two_ranks_as_on_one(self) -> None:
        for launcher, run in (([], "one"), ([PROGRAM, "launch", "--nproc", "2"], "two")):
            done = subprocess.run([*launcher, EXAMPLES / "fit", run], cwd=self.folder, capture_output=True, text=True)
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertGreater(float(done.stdout.removeprefix("accuracy")), 85)
        self.assertIn("2 ranks", done.stderr)
        one, two = (read_floats(self.folder / run / "model.safetensors")["2.weight"] for run in ("one", "two"))
        self.assertLess(math.dist(one, two), 0.02 * math.hypot(*one))
        self.assert_refused("train --resume one", "fit()")
