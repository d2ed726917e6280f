"""Runs that are stopped, killed or starved of disk."""

import json
import random
import resource
import signal
import subprocess
import time
import unittest

from program import DEVICE, PROGRAM, ProgramTest, write_idx_set

TIMES = ("time", "train_seconds", "eval_seconds", "images_per_second")


class ResumeTest(ProgramTest):
    def start(self, arguments: str, **options) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        command = [PROGRAM, "train", "--device", DEVICE, *arguments.split()]
        return subprocess.Popen(command, cwd=self.folder, stdout=pipe, stderr=pipe, text=True, **options)

    def resume(self, run: str, flags: str = "") -> dict:
        return self.lines(f"train --resume {run} --device {DEVICE} {flags}")[-1]

    def assert_same_runs(self, first: str, second: str) -> None:
        def logged(run: str, name: str) -> list[dict]:
            lines = map(json.loads, (self.folder / run / name).read_text().splitlines())
            return [{key: value for key, value in line.items() if key not in TIMES} for line in lines]

        weights = [(self.folder / run / "model.safetensors").read_bytes() for run in (first, second)]
        self.assertTrue(weights[0] == weights[1])
        for name in ("metrics.jsonl", "steps.jsonl", "amp_events.jsonl"):
            self.assertEqual(logged(first, name), logged(second, name))

    def test_p11_a_new_process_continues_bit_for_bit(self) -> None:
        # small_cnn has batch norm, dropout and Adam.
        recipe = f"train small_cnn --data data --device {DEVICE} --batch-size 48 --steps 10"
        recipe += " --amp O2 --ema 0.9 --deterministic"
        whole = self.lines(f"{recipe} --out whole")[-1]
        half = self.lines(f"{recipe} --out broken --stop-after 5")[-1]
        self.assertEqual((half["steps"], half["finished"]), (5, False))
        for _ in range(2):  # The second time there is nothing left to do.
            result = self.resume("broken")
            for key in ("amp", "steps", "loss", "accuracy", "skipped_steps", "loss_scale", "finished", "peak_mib"):
                self.assertEqual(result[key], whole[key], key)
            self.assert_same_runs("whole", "broken")

    def test_resuming_takes_another_level_and_device_but_no_other_recipe(self) -> None:
        self.lines("train resnet8 --data data --device cpu --batch-size 16 --epochs 5 --out run --stop-after 20")
        self.assert_refused("train --resume run --lr 0.5", "lr 0.1", "0.5")
        self.assert_refused("train resnet20 --resume run", "resnet8", "resnet20")
        write_idx_set(self.folder / "fewer", classes=2)
        self.assert_refused("train --resume run --data fewer", "2 classes")
        self.resume("run", "--amp O2 --stop-after 40")
        result = self.lines("train resnet8 --data data --device cpu --batch-size 16 --epochs 5 --resume run")[-1]
        self.assertEqual((result["amp"], result["steps"]), ("O2", 60))
        self.assertGreater(result["accuracy"], 95)

    def test_a_signal_saves_and_a_second_process_is_kept_out(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            with self.start(f"resnet8 --data data --batch-size 16 --steps 1000000 --out run{number} --json") as process:
                process.stdout.readline()
                self.assert_refused(f"train --resume run{number}", "another process")
                process.send_signal(number)
                result = json.loads(process.stdout.read().splitlines()[-1])
            self.assertEqual((process.returncode, result["signal"]), (128 + number, number))
            with self.start(f"--resume run{number} --stop-after {result['steps'] + 1}") as process:
                self.assertIn(f"Resuming after step {result['steps']} ", process.communicate()[1])
            self.assertEqual(process.returncode, 0)

    @unittest.skipUnless(DEVICE == "cpu", "files are written alike on every device")
    def test_a_hundred_kills_change_nothing(self) -> None:
        recipe = "resnet8 --data data --batch-size 4 --steps 20000"
        began = time.monotonic()
        self.lines(f"train {recipe} --device cpu --stop-after 4 --checkpoint-every 0 --out timed")
        lifetime = time.monotonic() - began
        rng = random.Random(0)
        for _ in range(100):
            exists = (self.folder / "run").exists()
            with self.start("--resume run" if exists else f"{recipe} --checkpoint-every 0 --out run") as process:
                time.sleep(rng.uniform(0, 1.2 * lifetime))
                process.kill()
                self.assertNotIn("halftone:", process.communicate()[1])
            self.assertEqual(process.returncode, -signal.SIGKILL)
        reached = self.resume("run", "--stop-after 1")["steps"]
        self.assertGreater(reached, 30)
        self.resume("run", f"--stop-after {reached + 1}")
        self.lines(f"train {recipe} --device cpu --stop-after {reached + 1} --out whole")
        self.assert_same_runs("whole", "run")
        self.assertEqual(list((self.folder / "run").glob("*.partial")), [])

    def test_a_full_disk_keeps_the_last_checkpoint(self) -> None:
        self.train("--steps 12 --deterministic --out whole")
        self.train("--steps 12 --deterministic --out run --stop-after 4")
        for room in (0, 100, 100_000):

            def limit(room: int = room) -> None:
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

            with self.start("--resume run --checkpoint-every 0", preexec_fn=limit) as process:
                self.assertRegex(process.communicate()[1], "halftone: run/.*cannot be written")
            self.assertEqual(process.returncode, 1)
        self.resume("run")
        self.assert_same_runs("whole", "run")

    def test_a_damaged_checkpoint_is_refused_by_name(self) -> None:
        self.train("--steps 4 --out run --stop-after 2")
        file = self.folder / "run" / "checkpoint.safetensors"
        good = file.read_bytes()
        middle = len(good) // 2
        for bad in (good[:middle], good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :], b""):
            file.write_bytes(bad)
            self.assert_refused("train --resume run", "run/checkpoint.safetensors")
            self.assertTrue(file.read_bytes() == bad)

    def test_a_run_is_overwritten_only_when_asked(self) -> None:
        self.train("--steps 2 --out run")
        (self.folder / "run" / "notes.partial").write_text("mine")
        self.assert_refused("train resnet8 --data data --out run", "already holds a run", "--overwrite")
        self.assert_refused("train resnet8 --data data --out data --overwrite", "neither")
        self.assertEqual(self.train("--steps 3 --out run --overwrite")[-1]["steps"], 3)
        self.assertEqual((self.folder / "run" / "notes.partial").read_text(), "mine")
        self.assertEqual(len((self.folder / "run" / "metrics.jsonl").read_text().splitlines()), 1)
