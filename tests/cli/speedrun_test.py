"""The speedrun recipe: training, scoring and resuming."""

import json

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

    def test_a_run_that_names_no_recipe_resumes_without_growing(self) -> None:
        self.lines(f"{RECIPE} --steps 9 --out growing")
        self.lines(f"{RECIPE} --steps 9 --recipe plain --out plain")
        self.lines(f"{RECIPE} --steps 9 --recipe plain --out old --stop-after 2")
        # Release 0.1.0 named none either.
        self.assertNotIn("recipe", json.loads((self.folder / "old/run.json").read_text())["settings"])
        self.assert_refused("train --resume old --recipe growing", 'recipe "plain"', '"growing"')
        self.lines(f"train --resume old --device {DEVICE}")
        growing, plain, old = (
            read_safetensors(self.folder / run / "model.safetensors") for run in ("growing", "plain", "old")
        )
        self.assertEqual(old, plain)
        self.assertNotEqual(growing, plain)

    def test_mistakes_are_named(self) -> None:
        self.assert_refused("train resnet8 --data data --optimizer muon", "muon", "resnet8")
        self.assert_refused("train resnet8 --data data --recipe growing", "speedrun", "--grow")
        self.assert_refused("train resnet8 --data data --recipe plain", "speedrun", "segmenters")
        self.assert_refused("train speedrun --data data --views 3", "--views")
