"""The flags that shape a recipe, each held to its formula."""

import math

from files import write_png
from program import ON_DEVICE, OwnModelsTest
from samples import PETS, read_floats, read_records, write_bands

RUN = "train classifier --data pets"


class ControlsTest(OwnModelsTest):
    def setUp(self) -> None:
        super().setUp()
        write_bands(self.folder / "pets")

    def weights_after(self, flags: str) -> dict[str, tuple[float, ...]]:
        return read_floats(self.folder / self.result(f"{RUN} {flags}")["run"] / "model.safetensors")

    def rates(self, run: str) -> list[float]:
        return [point["lr"] for point in read_records(self.folder / run / "steps.jsonl")]

    def assert_close(self, found, expected, delta: float = 1e-6) -> None:
        self.assertLess(max(abs(a - b) for a, b in zip(found, expected, strict=True)), delta)

    def test_r15_schedules_log_the_rate_of_each_step(self) -> None:
        falls = {
            "linear": lambda t: 1 - t,
            "cosine": lambda t: (1 + math.cos(math.pi * t)) / 2,
            "polynomial": lambda t: (1 - t) ** 0.9,
            "constant": lambda t: 1,
        }
        for name, fall in falls.items():
            self.result(f"{RUN} --steps 6 --warmup 2 --lr 0.5 --schedule {name} --out {name}")
            self.assert_close(self.rates(name), [0.25, 0.5] + [0.5 * fall(step / 4) for step in range(4)])
        self.assert_refused(f"{RUN} --steps 6 --warmup 6", "--warmup", "only 6 steps")

    def test_decay_clipping_and_the_backbones_rate(self) -> None:
        start = self.weights_after("--steps 1 --lr 1e-30")
        # Adam's first step moves each weight by the rate, whatever its gradient.
        plain = self.weights_after("--steps 1 --optimizer adamw --lr 0.1 --backbone-lr 0.01 --weight-decay 0")
        for name, rate in (("1.weight", 0.01), ("3.weight", 0.1), ("3.bias", 0.1)):
            self.assertAlmostEqual(max(abs(a - b) for a, b in zip(plain[name], start[name], strict=True)), rate, 4)
        for target in ("all", "weights"):
            decayed = self.weights_after(
                f"--steps 1 --optimizer adamw --lr 0.1 --backbone-lr 0.01 --weight-decay 0.5 --decay-on {target}"
            )
            for name, share in (("1.weight", 0.005), ("3.weight", 0.05), ("3.bias", 0.05 * (target == "all"))):
                self.assert_close(decayed[name], [a - share * b for a, b in zip(plain[name], start[name], strict=True)])
        # With Nesterov momentum 0.9, the first step is 1.9 times the gradient.
        clipped = self.weights_after("--steps 1 --optimizer sgd --lr 1 --weight-decay 0 --clip 0.01")
        self.assertAlmostEqual(math.hypot(*(math.dist(clipped[name], start[name]) for name in start)), 0.019, 5)

    def test_accumulating_equals_a_larger_batch(self) -> None:
        recipe = "--epochs 2 --optimizer sgd --lr 0.01"
        whole, parts = (self.weights_after(f"{recipe} --batch-size {flags}") for flags in (12, "4 --accumulate 3"))
        for name in whole:
            self.assert_close(parts[name], whole[name])
        self.assert_refused(f"{RUN} --accumulate 2", "--accumulate", "only 1 batch")

    def test_the_loss_is_smoothed_and_weighted(self) -> None:
        write_bands(self.folder / "pets", ("fox",), 16)
        still = f"{RUN} --steps 1 --batch-size 32 --lr 1e-30"
        self.result(f"{still} --out start")
        rows = []
        for line in self.lines(f"predict start pets --logits {ON_DEVICE}"):
            total = math.log(sum(map(math.exp, line["logits"])))
            rows.append((PETS.index(line["image"].split("/")[1]), [total - logit for logit in line["logits"]]))

        def first_loss(flags: str) -> float:
            return self.lines(f"{still} {flags} {ON_DEVICE}")[0]["train_loss"]

        smoothed = sum(0.7 * losses[label] + 0.1 * sum(losses) for label, losses in rows) / len(rows)
        self.assertAlmostEqual(first_loss("--label-smoothing 0.3"), smoothed, 5)
        for flag, weights in (("balanced", (2, 2, 1)), ("1,0,3", (1, 0, 3)), ("dog=5", (1, 5, 1))):
            weighted = sum(weights[label] * losses[label] for label, losses in rows)
            weighted /= sum(weights[label] for label, _ in rows)
            self.assertAlmostEqual(first_loss(f"--class-weights {flag}"), weighted, 5)
        for flag, cause in (("1,2", "3 classes"), ("cow=2", "cow"), ("1,-1,1", "-1"), ("0,0,0", "all 0")):
            self.assert_refused(f"{RUN} --class-weights {flag}", "--class-weights", cause)

    def test_r11_arrows_are_learnt_without_flips(self) -> None:
        arrow = [[255 * (abs(y - 5.5) < x / 2) for x in range(12)] for y in range(12)]
        for number in range(16):
            write_png(self.folder / f"arrows/left/{number}.png", arrow, 1)
            write_png(self.folder / f"arrows/right/{number}.png", [row[::-1] for row in arrow], 1)
        recipe = "train resnet20 --data arrows --batch-size 16 --epochs 15 --lr 0.02 --eval-every 15"
        self.result(f"{recipe} --no-flip --stop-after 2 --out run")
        result = self.result("train --resume run")
        self.assertEqual(result["accuracy"], 100)
        self.assertLess(result["loss"], 0.3)

    def test_a_finished_run_is_extended(self) -> None:
        self.result(f"{RUN} --epochs 4 --stop-after 2 --out run")
        self.assert_refused("train --resume run --epochs 8", "steps 4", "Finish it first")
        self.result("train --resume run")
        self.assert_refused("train --resume run --epochs 3", "steps 4")
        self.assert_refused("train --resume run --clip 1", "clip")
        self.result("train --resume run --epochs 8 --stop-after 6")
        self.assertEqual(self.result("train --resume run")["steps"], 8)
        self.assert_close(self.rates("run")[4:], [0.01 * (1 - step / 8) for step in range(4, 8)])

    def test_the_recipe_for_fine_tuning(self) -> None:
        write_bands(self.folder / "colours", channels=3)
        start = self.folder / self.result("train classifier --data colours --steps 1 --out start")["run"]
        (self.folder / "bare.safetensors").write_bytes((start / "model.safetensors").read_bytes())
        for run, weights in (("bare", "bare.safetensors"), ("whole", "start")):
            self.result(
                f"train classifier --data colours --recipe finetune --weights {weights} --stop-after 1 --out {run}"
            )
        self.assertEqual(self.result("train --resume bare")["epochs"], 10)
        first, bare, whole = (read_records(self.folder / run / "run.json")[0] for run in ("start", "bare", "whole"))
        self.assertEqual((bare["mean"], whole["mean"]), ([0.485, 0.456, 0.406], first["mean"]))
        expected = {"optimizer": "adamw", "lr": 0.001, "backbone-lr": 0.00025, "schedule": "cosine"}
        self.assertEqual(bare["settings"] | expected, bare["settings"])
        self.assert_refused(f"{RUN} --recipe finetune", "--weights")

    def test_memory_follows_trains_flags(self) -> None:
        def planned(flags: str) -> dict:
            return self.lines(f"memory resnet8 --amp O0 {flags}")[0]

        sgd, adam, frozen = (planned(flags)["categories"] for flags in ("", "--optimizer adam", "--freeze layer3"))
        self.assertAlmostEqual(adam["optimizer_state"] / sgd["optimizer_state"], 2, delta=0.1)
        self.assertLess(frozen["optimizer_state"], 0.5 * sgd["optimizer_state"])
        self.assertGreater(planned("--accumulate 2")["categories"]["gradients"], 0.9 * sgd["weights"])
        self.assertEqual(planned("--data pets --image-size 6")["input_shape"], [1, 6, 6])
        self.assertIn("inputs of 3x32x32 and 10 classes", self.call("memory resnet8 --amp O0").stdout)
