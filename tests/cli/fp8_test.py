"""The commands under --dtype fp8."""

import json

from program import DEVICE, ProgramTest, needs_ranks

# Where nothing is timed, every layer that is accurate runs in FP8. resnet8 has four with 32 channels or more.
RECIPE = f"resnet8 --data data --device {DEVICE} --batch-size 16 --dtype fp8 --deterministic"


class Fp8Test(ProgramTest):
    def weights(self, run: str) -> bytes:
        return (self.folder / run / "model.safetensors").read_bytes()

    def test_a_run_learns_resumes_exactly_and_changes_its_type(self) -> None:
        whole = self.lines(f"train {RECIPE} --epochs 4 --out whole")[-1]
        self.assertEqual((whole["amp"], whole["dtype"]), ("O2", "fp8"))
        self.assertGreater(whole["accuracy"], 90)
        self.assertGreater(whole["fp8_share"], 0.1)
        for run in ("same", "other"):
            self.lines(f"train {RECIPE} --epochs 4 --out {run} --stop-after 20")
        self.assertEqual(self.lines(f"train --resume same --device {DEVICE}")[-1]["dtype"], "fp8")
        self.assertTrue(self.weights("same") == self.weights("whole"))

        self.lines(f"train --resume other --device {DEVICE} --dtype bf16 --stop-after 30")
        result = self.lines(f"train --resume other --device {DEVICE} --dtype fp8")[-1]
        self.assertGreater(min(result["accuracy"] / 90, result["fp8_share"] / 0.1), 1)
        scored = self.call(f"eval whole --data data --device {DEVICE} --dtype fp8 --deterministic --json")
        self.assertIn("runs in fp16", scored.stderr)
        self.assertEqual(json.loads(scored.stdout)["dtype"], "fp16")

    def test_numerics_gives_each_layers_choice(self) -> None:
        (report,) = self.lines(f"numerics {RECIPE} --steps 12")
        self.assertEqual([layer["choice"] for layer in report["fp8_layers"]], ["fp8"] * 4)
        for layer in report["fp8_layers"]:
            self.assertTrue(0.02 < layer["output_error"] < 0.2, layer)
        self.assertIn("saturated", self.call(f"numerics {RECIPE} --steps 12").stdout)

    def test_fp32_gets_a_warning(self) -> None:
        self.assertIn("no effect at O0", self.call(f"train {RECIPE} --amp O0 --steps 1 --out run").stderr)

    @needs_ranks
    def test_ranks_share_their_scales_and_resume_exactly(self) -> None:
        recipe = f"train {RECIPE} --steps 16 --nproc 2 --sync-bn"
        self.assertGreater(self.lines(f"{recipe} --out whole")[-1]["fp8_share"], 0.1)
        self.lines(f"{recipe} --out broken --stop-after 12")
        self.lines(f"train --resume broken --device {DEVICE} --nproc 2")
        self.assertTrue(self.weights("broken") == self.weights("whole"))
