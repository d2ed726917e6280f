"""Training, scoring, and the commands that look at data and hardware."""

import contextlib
import json
import os
import pty
import subprocess

from program import DEVICE, PROGRAM, ProgramTest, write_idx_set


class CommandsTest(ProgramTest):
    def test_every_level_learns_and_eval_repeats_the_score(self) -> None:
        for level, dtype in (("O0", "fp16"), ("O1", "fp16"), ("O2", "fp16"), ("O3", "fp16"), ("O2", "bf16")):
            with self.subTest(level=level, dtype=dtype):
                run, precision = level + dtype, f"--amp {level} --dtype {dtype}"
                *epochs, result = self.train(f"--epochs 5 --out {run} {precision}")
                self.assertEqual((result["model"], result["amp"]), ("resnet8", level))
                self.assertEqual((result["steps"], result["samples"]), (60, 50))
                self.assertGreater(result["accuracy"], 95)
                self.assertLess(result["skipped_steps"], 8)
                self.assertEqual(result["loss_scale"] > 1, level != "O0" and dtype == "fp16")
                self.assertGreater(result["seconds"], 0)
                kept = (self.folder / run / "metrics.jsonl").read_text().splitlines()
                self.assertEqual([json.loads(line) for line in kept], epochs)
                (again,) = self.lines(f"eval {run} --data data --device {DEVICE} --batch-size 16 {precision}")
                self.assertEqual((again["accuracy"], again["loss"]), (result["accuracy"], result["loss"]))

    def test_steps_and_seed(self) -> None:
        first, second, other = (self.train(f"--steps 15 --seed {seed}")[-1] for seed in (1, 1, 2))
        self.assertEqual((first["steps"], first["epochs"]), (15, 2))
        self.assertEqual(first["amp"], "O0" if DEVICE == "cpu" else "O2")
        self.assertAlmostEqual(first["loss"], second["loss"], delta=0 if DEVICE == "cpu" else 0.01)
        self.assertNotEqual(first["loss"], other["loss"])
        self.assertEqual(len(list((self.folder / "runs").iterdir())), 3)

    def test_optimizer_and_growth_interval(self) -> None:
        self.train("--steps 8 --amp O1 --optimizer adam --growth-interval 2 --out run")
        settings = json.loads((self.folder / "run" / "run.json").read_text())["settings"]
        self.assertEqual((settings["optimizer"], settings["lr"]), ("adam", 1e-3))
        self.assertIn("scale_raised", (self.folder / "run" / "amp_events.jsonl").read_text())
        self.assert_refused("train --resume run --optimizer sgd", "optimizer", "adam")

    def test_deterministic_runs_agree_bit_for_bit_also_when_lean(self) -> None:
        for conv in ("auto", "own", "cudnn"):
            with self.subTest(conv=conv):
                weights = []
                for memory in ("fast", "lean"):
                    run = conv + memory
                    self.train(f"--steps 12 --amp O2 --deterministic --conv {conv} --memory {memory} --out {run}")
                    weights.append((self.folder / run / "model.safetensors").read_bytes())
                self.assertTrue(weights[0] == weights[1])

    def test_synthetic_data_says_so(self) -> None:
        done = self.call(f"train resnet8 --data synthetic --steps 2 --device {DEVICE}")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("made up", done.stderr)

    def test_a_terminal_gets_a_bar(self) -> None:
        reader, terminal = pty.openpty()
        command = [PROGRAM, "train", "resnet8", "--data", "data", "--steps", "6", "--device", DEVICE]
        environment = os.environ | {"TERM": "xterm"}
        shown = b""
        with subprocess.Popen(command, cwd=self.folder, stderr=terminal, stdout=subprocess.DEVNULL, env=environment):
            os.close(terminal)
            with contextlib.suppress(OSError):  # Linux's way of ending a terminal's output.
                while part := os.read(reader, 4096):
                    shown += part
        os.close(reader)
        self.assertRegex(shown.decode(), r"epoch 2/2 \[#+\] loss [\d.]+  \d+ images/s  scale \d+  0:00 left")

    def test_bad_input_names_its_cause(self) -> None:
        self.assert_refused("train resnet9 --data data", "resnet9", "resnet18_cifar")
        self.assert_refused("train resnet8 --data nowhere", "nowhere")
        self.assert_refused("train resnet8 --data data --amp O4", "--amp", "O4")
        self.assert_refused("train resnet8 --data data --batch-size 0", "--batch-size")
        self.assert_refused("train resnet8 --data data --lr nan", "nan")
        self.assert_refused("train resnet8 --data data --out data", "data", "neither an empty folder nor a run")
        self.assert_refused("eval data --data data", "run.json")
        self.assert_refused("bench resnet9", "resnet9")
        self.assertFalse((self.folder / "runs").exists())

    def test_eval_refuses_other_data_and_damaged_runs(self) -> None:
        self.train("--steps 1 --out run")
        write_idx_set(self.folder / "larger", size=14)
        write_idx_set(self.folder / "fewer", classes=2)
        self.assert_refused("eval run --data larger", "1x14x14", "1x12x12")
        self.assert_refused("eval run --data fewer", "2 classes")
        for name in ("model.safetensors", "run.json"):
            file = self.folder / "run" / name
            file.write_bytes(file.read_bytes()[:-20])
            self.assert_refused("eval run --data data", name)

    def test_data_check(self) -> None:
        (report,) = self.lines("data check data")
        self.assertEqual((report["format"], report["warnings"]), ("idx", []))
        self.assertEqual(report["splits"]["train"], {"samples": 192, "class_counts": {"0": 64, "1": 64, "2": 64}})
        file = self.folder / "data" / "t10k-images-idx3-ubyte"
        file.write_bytes(file.read_bytes()[:-1])
        self.assert_refused("data check data", file.name)

    def test_bench_runs_the_peers_model(self) -> None:
        (result,) = self.lines(f"bench small_cnn --batch-size 4 --profile --device {DEVICE}")
        self.assertEqual((result["workload"], result["parameters"]), ("small_cnn", 5_109_386))
        # Weights and Adam's two moments alone, in FP32.
        self.assertGreater(result["peak_mib"], 3 * 4 * result["parameters"] / 2**20)
        self.assertGreater(result["ms"], 0)
        self.assertIn("bias_relu_norm_max_pool2d", [launch["name"] for launch in result["launches"]])

    def test_bench_runs_the_peers_lstm(self) -> None:
        (result,) = self.lines(f"bench lstm_small --amp O2 --profile --device {DEVICE}")
        self.assertEqual(result["parameters"], 25_088)
        names = [launch["name"] for launch in result["launches"]]
        gradients = ["lstm_weight_gradient"] * 2
        backward = ["lstm_backward", *gradients, "lstm_bias_gradient", *gradients, "lstm_data_gradient"]
        self.assertEqual(names, ["lstm_input_weights", "lstm_input", "lstm", *backward])

    def test_doctor_and_help(self) -> None:
        (report,) = self.lines("doctor")
        self.assertTrue(report["advice"])
        if report["gpu"] is None:
            self.assert_refused("train resnet8 --data data --device cuda", "--device cuda")
        else:
            self.assertGreater(report["tflops_fp16"], 0)
        self.assertIn("resnet18_cifar", self.call("train --help").stdout)
