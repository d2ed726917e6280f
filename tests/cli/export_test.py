"""Exported files, under ONNX's checker and in ONNX Runtime."""

import json
import os
import subprocess
import unittest
from pathlib import Path

from files import write_png
from program import EXAMPLES, ON_DEVICE, PROGRAM, ProgramTest
from samples import PETS, write_bands, write_squares, write_tensors

try:
    import numpy as np
    from onnx_files import error_of, open_checked, problem_with, read_tensors, write_floats
except ImportError:
    np = None

# These only train, so they have no ONNX form.
TRAINING_OPS = ("loss", "entropy", "dropout", "batch_norm", "chain", "bce", "nll", "ohem")
# ONNX cannot infer a size of an empty batch, and ONNX Runtime's MaxPool passes over NaN.
RUNTIME_DIFFERS = {"flatten.middle-2.fp32", "group_norm.four-4.fp32", "max_pool2d-11.fp32"}


@unittest.skipIf(np is None, "scripts/install_onnx_runtime.sh has not been run")
class ExportTest(ProgramTest):
    def check_files(self, tag: str, at_least: int) -> None:
        tests = [
            Path(PROGRAM).parent / "tests/halftone_tests",
            "--fixtures",
            Path(__file__).parents[1] / "fixtures",
            tag,
        ]
        done = subprocess.run(
            tests, env=os.environ | {"HALFTONE_ONNX_FILES": str(self.folder)}, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, done.stdout)
        problems = {
            path.stem: problem_with(path) for path in self.folder.glob("*.onnx") if path.stem not in RUNTIME_DIFFERS
        }
        self.assertGreaterEqual(len(problems), at_least)
        self.assertEqual({name: problem for name, problem in problems.items() if problem}, {})

    def compare_with_inference(self, shapes: list[tuple[int, ...]], *mode: str, tolerance: float = 1e-4) -> dict:
        """Runs net.onnx and, through examples/serve.cpp, the run itself. Returns the last outputs."""
        session = open_checked(self.folder / "net.onnx")
        for shape in shapes:
            inputs = np.random.default_rng(0).random(shape, np.float32)
            write_floats(self.folder / "in.safetensors", "inputs", inputs)
            subprocess.run(
                [EXAMPLES / "serve", "run", "in.safetensors", "out.safetensors", *mode], cwd=self.folder, check=True
            )
            expected = read_tensors(self.folder / "out.safetensors")
            self.assertEqual({each.name for each in session.get_outputs()}, set(expected))
            for name, actual in zip(expected, session.run(list(expected), {"images": inputs}), strict=True):
                self.assertLess(error_of(actual, expected[name]), tolerance, name)
        return expected

    def test_each_op_gives_pytorchs_result_and_follows_its_sizes(self) -> None:
        self.check_files("[onnx-ops]", 950)
        for line in (self.folder / "refused.txt").read_text().splitlines():
            self.assertTrue(any(name in line.split()[0] for name in TRAINING_OPS), line)

    def test_networks_of_users(self) -> None:
        self.check_files("[onnx-networks]", 11)
        with self.assertRaisesRegex(Exception, "takes only a size of 1 to 100 in dimension 1"):
            open_checked(self.folder / "blocks.fp32.onnx").run(None, {"input": np.ones((1, 200), np.float32)})

    def test_a_classifier_has_its_normalisation_and_its_classes(self) -> None:
        write_bands(self.folder / "pets", channels=3)
        self.lines(f"train resnet8 --data pets --batch-size 8 --epochs 3 --out run {ON_DEVICE}")
        [result] = self.lines("export run --out net.onnx")
        self.assertEqual((result["input_shape"], result["outputs"]), ([-1, 3, -1, -1], ["logits"]))
        self.compare_with_inference([(1, 3, 8, 8), (5, 3, 13, 9)])

        session = open_checked(self.folder / "net.onnx")
        self.assertEqual(json.loads(session.get_modelmeta().custom_metadata_map["classes"]), list(PETS))
        pixels = np.random.default_rng(1).integers(256, size=(8, 8, 3))
        write_png(self.folder / "new.png", pixels.reshape(8, 24).tolist(), 3)
        [predicted] = self.lines(f"predict run new.png --logits {ON_DEVICE}")
        [logits] = session.run(None, {"images": (pixels.transpose(2, 0, 1)[None] / 255).astype(np.float32)})
        self.assertLess(error_of(logits[0], np.float32(predicted["logits"])), 1e-4)

        whole = (self.folder / "net.onnx").stat().st_size
        self.lines("export run --out net.onnx --dtype fp16")
        self.assertLess((self.folder / "net.onnx").stat().st_size, 0.55 * whole)
        self.compare_with_inference([(2, 3, 8, 8)], tolerance=1e-2)
        self.assert_refused("export run --out nowhere/net.onnx", "nowhere/net.onnx")
        self.assert_refused("export run --out net.onnx --threshold 50", "detectors")
        self.assert_refused("export resnet8 --out net.onnx", "only with --weights")
        self.assert_refused("export resnet8 --weights run --out net.onnx", "in place of the model's name")
        self.assert_refused("export run --weights run/model.safetensors --out net.onnx", "is a run")

    def test_a_segmenter(self) -> None:
        write_squares(self.folder / "squares/train", 4)
        self.lines(
            f"train deeplabv3plus --backbone resnet18 --data squares --batch-size 4 --steps 1 --out run {ON_DEVICE}"
        )
        self.lines("export run --out net.onnx")
        self.assertEqual(self.compare_with_inference([(1, 3, 8, 8), (2, 3, 45, 70)])["logits"].shape, (2, 2, 45, 70))

    def test_a_detector_with_its_suppression(self) -> None:
        sizes = "--min-size 64 --max-size 64 --proposals 20 --box-samples 8 --detections 6"
        write_png(self.folder / "yolo/images/train/a.png", [[(x * y) % 256 for x in range(64)] for y in range(64)], 1)
        (self.folder / "yolo/labels/train").mkdir(parents=True)
        (self.folder / "yolo/labels/train/a.txt").write_text("1 0.2 0.2 0.8 0.2 0.8 0.7 0.2 0.7\n")
        (self.folder / "yolo/data.yaml").write_text("train: images/train\nnames: [disc, square]\n")
        self.lines(f"train mask_rcnn --backbone resnet18 --data yolo {sizes} --steps 1 --out run {ON_DEVICE}")
        self.lines("export run --out net.onnx")
        found = self.compare_with_inference([(1, 3, 64, 64), (2, 3, 45, 99)], "detect")
        self.assertTrue((found["counts"] > 1).all())

    def test_a_model_of_a_users_own_task(self) -> None:
        self.program = str(EXAMPLES / "own_tasks")
        inputs = np.random.default_rng(0).normal(size=(16, 5)).astype(np.float32)
        (self.folder / "table").mkdir()
        write_tensors(self.folder / "table/train.safetensors", inputs=inputs.tolist(), targets=inputs[:, :2].tolist())
        self.lines(f"train regressor --data table --epochs 2 --out run {ON_DEVICE}")
        self.assertEqual(self.lines("export run --out net.onnx")[0]["input_shape"], [-1, 5])
        predicted = [line["values"] for line in self.lines(f"predict run table/train.safetensors {ON_DEVICE}")]
        [outputs] = open_checked(self.folder / "net.onnx").run(None, {"input": inputs})
        self.assertLess(error_of(outputs, np.float32(predicted)), 1e-4)
