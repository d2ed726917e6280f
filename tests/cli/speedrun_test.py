"""The speedrun recipe: training, scoring and resuming."""

from files import read_safetensors
from program import DEVICE, ProgramTest

RECIPE = f"train speedrun --data data --device {DEVICE} --deterministic --batch-size 32"


class SpeedrunTest(ProgramTest):
    def test_a_run_learns_and_scores_with_any_views(self) -> None:
        result = self.lines(f"{RECIPE} --epochs 6 --out run")[-1]
        self.assertEqual((result["steps"], result["skipped_steps"]), (36, 0))
        self.assertGreater(result["accuracy"], 95)
        scoring = f"eval run --data data --device {DEVICE} --deterministic"
        usual, one, six = (self.lines(f"{scoring} {views}")[0]["loss"] for views in ("", "--views 1", "--views 6"))
        self.assertAlmostEqual(usual, result["loss"], delta=2e-3)
        self.assertEqual(usual, six)
        self.assertNotEqual(usual, one)

    def test_a_resumed_run_ends_with_the_same_weights(self) -> None:
        self.lines(f"{RECIPE} --steps 8 --out whole")
        self.lines(f"{RECIPE} --steps 8 --out parts --stop-after 2")
        early = read_safetensors(self.folder / "parts/model.safetensors")
        self.lines(f"train --resume parts --device {DEVICE}")
        whole, parts = (read_safetensors(self.folder / run / "model.safetensors") for run in ("whole", "parts"))
        self.assertEqual(whole, parts)
        self.assertEqual(early["whiten.weight"], whole["whiten.weight"])
        self.assertNotEqual(early["whiten.bias"], whole["whiten.bias"])

    def test_mistakes_are_named(self) -> None:
        self.assert_refused("train resnet8 --data data --optimizer muon", "muon", "resnet8")
        self.assert_refused("train speedrun --data data --views 3", "--views")
