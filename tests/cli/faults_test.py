"""Runs whose data changes, whose files are bad, and whose terminal, disk or memory gives out."""

import json
import os
import re
import resource
import shutil
import signal
import struct
import subprocess
from unittest import mock

from files import read_safetensors, write_safetensors
from program import ON_DEVICE, OwnModelsTest, needs_ranks
from samples import read_floats, read_records, write_bands, write_squares

RUN = "train classifier --data pets"
ENDLESS = f"{RUN} --steps 1000000 --json"


class FaultsTest(OwnModelsTest):
    def setUp(self) -> None:
        super().setUp()
        write_bands(self.folder / "pets")

    def start(self, arguments: str, **options) -> subprocess.Popen[str]:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL} | options
        command = [self.program, *f"{arguments} {ON_DEVICE}".split()]
        process = self.enterContext(subprocess.Popen(command, cwd=self.folder, text=True, **options))
        self.addCleanup(process.kill)
        return process

    def stream_the_data(self) -> None:
        """A job's limit that is used up already leaves no room to keep images."""
        self.enterContext(mock.patch.dict(os.environ, SLURM_MEM_PER_NODE="4"))

    def truncate(self, name: str) -> None:
        """The header stays, so only decoding finds the fault."""
        file = self.folder / name
        file.write_bytes(file.read_bytes()[:-30])

    def test_r1_resuming_refuses_other_classes(self) -> None:
        self.result(f"{RUN} --stop-after 2 --out run")
        (self.folder / "pets/cat").rename(self.folder / "pets/kitten")
        self.assert_refused("train --resume run", "'kitten'")
        shutil.rmtree(self.folder / "pets/kitten")
        self.assert_refused("train --resume run", "'cat'")

    def test_r2_eval_matches_classes_by_name(self) -> None:
        self.result(f"{RUN} --out run")
        write_bands(self.folder / "some", ("dog", "fox"))
        scored = self.result("eval run --data some")
        self.assertEqual(scored["confusion"], [[0, 0, 0], [0, 8, 0], [0, 0, 8]])
        self.assertEqual(scored["class_accuracy"], {"cat": None, "dog": 100, "fox": 100})
        write_bands(self.folder / "one", ("fox",))
        self.assertEqual(self.result("eval run --data one")["confusion"][2], [0, 0, 8])
        write_bands(self.folder / "renamed", ("kitten", "dog", "fox"))
        self.assert_refused("eval run --data renamed", "'kitten'")
        write_bands(self.folder / "numbered", ("0", "1", "2"))
        self.assertEqual(self.result("eval run --data numbered")["accuracy"], 100)

    def test_r3_a_stopped_run_is_scored_at_its_latest_step(self) -> None:
        self.result(f"{RUN} --steps 1000000 --stop-after 2 --checkpoint-every 0 --out run")
        done = 2
        for number in (signal.SIGINT, signal.SIGKILL):
            process = self.start("train --resume run --json")
            epochs = [json.loads(process.stdout.readline()) for _ in range(3)]
            process.send_signal(number)
            epochs += map(json.loads, process.communicate()[0].splitlines())
            scored = self.result("eval run --data pets")
            self.assertGreater(scored["steps"], done + 1)
            done = scored["steps"]
            self.assertEqual(scored["loss"], next(each["loss"] for each in epochs if each["steps"] == done))
            self.assertLessEqual(self.result("eval run --data pets --best")["steps"], done)

    def test_r4_unreadable_images(self) -> None:
        self.truncate("pets/dog/3.png")
        self.assert_refused(RUN, "dog/3.png", "--skip-unreadable")
        result = self.result(f"{RUN} --skip-unreadable --steps 1")
        self.assertEqual((result["samples"], len(result["unreadable"])), (23, 1))
        self.assertIn("dog/3.png", result["unreadable"][0])
        for number in range(3):
            self.truncate(f"pets/cat/{number}.png")
        self.assert_refused(f"{RUN} --skip-unreadable", "4 of its 24", "a tenth")

    def check_streamed_failure(self, ranks: str) -> None:
        self.stream_the_data()
        for split, count in (("train", 25), ("val", 2)):
            write_squares(self.folder / "squares" / split, count)
        self.truncate("squares/train/images/7.png")
        self.assert_refused(
            f"train segmenter --data squares --epochs 2 --out run {ranks} {ON_DEVICE}", "7.png", "saved"
        )
        for kind in ("images", "masks"):
            (self.folder / f"squares/train/{kind}/7.png").unlink()
        self.assertGreater(self.result("eval run --data squares")["steps"], 0)
        done = self.call(f"train --resume run {ON_DEVICE}")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("has 24 training samples, and the run began with 25", done.stderr)
        self.assertIn("after 12 steps", done.stdout)

    def test_r4_a_streamed_run_is_saved_first_and_resumes_without_the_file(self) -> None:
        self.check_streamed_failure("")
        write_squares(self.folder / "squares/train", 40)
        self.assert_refused("train --resume run", "40 training samples", "--weights")

    @needs_ranks
    def test_r4_on_two_ranks(self) -> None:
        self.check_streamed_failure("--nproc 2")

    def test_r5_a_hang_up_saves_unless_it_is_ignored(self) -> None:
        process = self.start(f"{ENDLESS} --out run")
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        result = json.loads(process.communicate()[0].splitlines()[-1])
        self.assertEqual(process.returncode, 128 + signal.SIGHUP)
        self.assertEqual(self.result("eval run --data pets")["steps"], result["steps"])

        process = self.start(f"{ENDLESS} --out nohup", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        # More lines than a pipe holds, so some were printed after the signal.
        self.assertTrue(all("epoch" in json.loads(process.stdout.readline()) for _ in range(400)))

    def test_r5_r6_progress_may_be_lost_and_a_result_may_not(self) -> None:
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        with open("/dev/full", "w") as full:
            for run, log in (("piped", writer), ("full", full)):
                process = self.start(f"{RUN} --json --out {run}", stderr=log)
                self.assertEqual(json.loads(process.communicate()[0].splitlines()[-1])["steps"], 10)
                self.assertNotEqual(self.start(f"{RUN} --json --out {run}2", stdout=log, stderr=log).wait(), 0)
                self.assertEqual(self.result(f"eval {run}2 --data pets")["steps"], 10)
            for command in ("eval full --data pets --json", "predict full pets", "train --help"):
                process = self.start(command, stdout=full, stderr=subprocess.PIPE)
                self.assertIn("standard output", process.communicate()[1])
                self.assertEqual(process.returncode, 1)

    def test_r7_a_run_is_replaced_only_by_one_that_can_start(self) -> None:
        for split in ("train", "test"):
            write_squares(self.folder / "squares" / split, 4)
        self.stream_the_data()
        self.result("train segmenter --data squares --steps 2 --out run")
        before = {file.name: file.read_bytes() for file in (self.folder / "run").iterdir()}
        again = "train segmenter --data squares --steps 3 --overwrite --weights run/model.safetensors --out run"
        self.truncate("squares/test/images/1.png")
        self.assert_refused(again, "1.png")
        self.assertEqual({file.name: file.read_bytes() for file in (self.folder / "run").iterdir()}, before)
        write_squares(self.folder / "squares/test", 4)
        self.assertEqual(self.result(again)["steps"], 3)

    def test_r8_grey_images_train_as_their_rgb_copies(self) -> None:
        write_bands(self.folder / "rgb/pets", channels=3)
        self.result("train resnet8 --data rgb/pets --steps 1 --out start")
        tune = "train resnet8 --steps 2 --weights start/model.safetensors --freeze conv1"
        for data, run in (("pets", "grey"), ("rgb/pets", "copies")):
            result = self.result(f"{tune} --data {data} --out {run}")
        self.assertEqual(*(read_floats(self.folder / run / "model.safetensors") for run in ("grey", "copies")))
        self.assertEqual(self.result("eval grey --data pets")["loss"], result["loss"])

    def test_r9_a_head_for_other_classes_starts_afresh(self) -> None:
        self.result(f"{RUN} --out start")
        start = read_floats(self.folder / "start/model.safetensors")
        write_bands(self.folder / "trees", ("ash", "elm", "oak"))
        for data, weights in (("pets", "start"), ("trees", "start"), ("trees", "start/model.safetensors")):
            run = self.result(f"train classifier --data {data} --weights {weights} --steps 1 --lr 1e-30")["run"]
            tuned = read_floats(self.folder / run / "model.safetensors")
            self.assertEqual(
                (tuned["1.weight"], tuned["3.weight"] == start["3.weight"]), (start["1.weight"], data == "pets")
            )

    def test_r12_advice_follows_a_memory_limit(self) -> None:
        if "ASAN_OPTIONS" in os.environ:
            self.skipTest("AddressSanitizer cannot run under a limit on its address space")

        # CUDA's libraries count against the limit too, so it is set above what loading the program takes.
        def loads_under(mib: int) -> bool:
            limit = (resource.RLIMIT_DATA, (mib << 20,) * 2)
            started = subprocess.run(
                [self.program, "--version"], capture_output=True, preexec_fn=lambda: resource.setrlimit(*limit)
            )
            return started.returncode == 0

        mib = next(filter(loads_under, range(50, 4000, 50))) + 150

        def attempt(batch: int) -> tuple[int, str]:
            flags = f"train resnet8 --data synthetic --batch-size {batch} --steps 1 --overwrite --out run"
            limit = (resource.RLIMIT_DATA, (mib << 20,) * 2)
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            process = self.start(
                flags, stderr=subprocess.PIPE, env=environment, preexec_fn=lambda: resource.setrlimit(*limit)
            )
            message = process.communicate()[1]
            return process.returncode, message

        status, message = attempt(2048)
        self.assertEqual(status, 1, message)
        advised = int(re.search(r"A batch of (\d+) would fit", message)[1])
        status, message = attempt(advised)
        self.assertEqual(status, 0, message)

    def test_r13_names_that_are_not_utf8(self) -> None:
        write_squares(self.folder / "squares", 4)
        (self.folder / "squares/classes.txt").write_bytes(b"road\ncaf\xe9\n")
        self.assert_refused("train segmenter --data squares", "classes.txt", "line 2", "UTF-8")

        latin = os.fsdecode(b"caf\xe9")
        write_bands(self.folder / latin, (latin, "dog"))
        self.result(f"train classifier --data {latin} --val-fraction 0.25 --stop-after 2 --out run")
        self.assertEqual(self.result("train --resume run")["val_samples"], 4)
        self.assertIn("caf\ufffd", self.call(f"predict run {latin}").stdout)
        for file in (self.folder / "run").iterdir():
            if file.suffix in (".json", ".jsonl", ".html"):
                file.read_bytes().decode("utf-8")

    def test_r14_values_mean_what_they_say(self) -> None:
        result = self.result(f"{RUN} --epochs 010 --seed 010")
        self.assertEqual((result["epochs"], result["seed"]), (10, 10))
        self.assertEqual(self.lines("memory classifier --amp O0 --fit 1.5GiB")[0]["fit_mib"], 1536)
        (self.folder / "config").write_text("[Train]\nsteps = 3\n[eval]\nbatch-size = 2\n")
        self.assertEqual(self.result(f"{RUN} --config config")["steps"], 3)
        self.assert_refused(f"{RUN} --ema nan", "--ema: nan is not a number of at least 0 and at most 1\n")
        self.assert_refused(f"{RUN} --lr 0", "--lr: 0 is not a number above 0\n")
        self.assert_refused("trian classifier", "trian: there is no such command", "train")
        self.assert_refused("data chek pets", "chek: there is no such command", "check")

    def test_r15_resuming_a_finished_run_changes_nothing(self) -> None:
        first = self.result(f"train classifier --data {self.folder}/pets --out run")
        files = [self.folder / "run" / name for name in ("report.html", "metrics.jsonl", "model.safetensors")]
        before = [file.read_bytes() for file in files]
        self.assertIn("step_ms", first)
        self.assertEqual(self.result("train --resume run"), first)
        self.assertEqual([file.read_bytes() for file in files], before)

    def test_r16_the_norms_eps_is_kept_with_the_run(self) -> None:
        self.result("train resnet8 --data pets --steps 1 --norm-eps 0.25 --out run")
        self.assertEqual(read_records(self.folder / "run/run.json")[0]["norm_eps"], 0.25)
        kept = self.result("eval run --data pets")["loss"]
        self.assertNotAlmostEqual(self.result("eval run --data pets --norm-eps 0")["loss"], kept, 3)
        # Eps is only ever added to a variance.
        file = self.folder / "run/model.safetensors"
        tensors = read_safetensors(file)
        for name, values in read_floats(file).items():
            if name.endswith("running_var"):
                tensors[name] = (tensors[name][0], struct.pack(f"<{len(values)}f", *(v + 0.25 for v in values)))
        write_safetensors(file, tensors)
        self.assertAlmostEqual(self.result("eval run --data pets --norm-eps 0")["loss"], kept, 5)
        self.assert_refused(f"{RUN} --norm-eps 0", "--norm-eps", "has none")
