"""Jobs of several ranks: MPI on the CPU, and NCCL on the GPU, which they may have to share."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from program import DEVICE, EXAMPLES, PROGRAM, ProgramTest, needs_ranks

TESTS = str(Path(PROGRAM).parent / "tests" / "halftone_tests")
RECIPE = f"train resnet8 --data data --device {DEVICE} --batch-size 15 --amp O0 --sync-bn"
# Ranks add in another order than one rank does. That can move a ReLU's input across 0, which changes a whole term of
# the gradient: 2 of 24 seeds of resnet8 then end over 1e-4 apart. So runs are compared on a model without such kinks.
SMOOTH_PROGRAM = str(EXAMPLES / "own_tasks")
SMOOTH_RECIPE = RECIPE.replace("resnet8", "smooth_cnn") + " --steps 10 --lr 0.1"


def processes_in(folder: Path) -> dict[int, bytes]:
    """The live processes that work in the folder, with their environments."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if (entry / "cwd").readlink() == folder.resolve():
                found[int(entry.name)] = (entry / "environ").read_bytes()
        except OSError:
            continue
    return found


@needs_ranks
class RanksTest(ProgramTest):
    def start(self, command: list[str], **variables: str) -> subprocess.Popen[str]:
        (self.folder / "tmp").mkdir(exist_ok=True)
        environment = os.environ | {"TMPDIR": str(self.folder / "tmp")} | variables
        pipe = subprocess.PIPE
        job = subprocess.Popen(command, cwd=self.folder, stdout=pipe, stderr=pipe, text=True, env=environment)
        self.addCleanup(job.kill)
        return job

    def finish(self, job: subprocess.Popen[str]) -> str:
        """All that the job printed. It must leave nothing running."""
        output = "".join(job.communicate(timeout=400))
        deadline = time.monotonic() + 10
        while processes_in(self.folder) and time.monotonic() < deadline:
            time.sleep(0.1)
        self.assertEqual(list(processes_in(self.folder)), [], output)
        return output

    def run_tests(self, ranks: int, which: str) -> tuple[int, str]:
        job = self.start(
            [PROGRAM, "launch", "--nproc", str(ranks), "--device", DEVICE, TESTS, "--device", DEVICE, "--abort", which]
        )
        output = self.finish(job)
        self.assertEqual(list((self.folder / "tmp").glob("*halftone*")), [])
        return job.returncode, output

    def assert_tests_pass(self, ranks: int, which: str) -> None:
        status, output = self.run_tests(ranks, which)
        self.assertEqual((status, output.count("All tests passed")), (0, ranks), output)

    def assert_job_fails(self, ranks: int, case: str, *patterns: str) -> None:
        status, output = self.run_tests(ranks, case)
        self.assertNotEqual(status, 0, output)
        self.assertNotIn("the job went on", output)
        for pattern in patterns:
            self.assertRegex(re.sub(r"\s+", " ", output), pattern)

    def losses(self, run: str) -> list[float]:
        return [json.loads(line)["train_loss"] for line in (self.folder / run / "steps.jsonl").read_text().splitlines()]

    def assert_same_losses(self, run: str, reference: str) -> None:
        self.assertEqual(len(self.losses(run)), 10)
        for loss, expected in zip(self.losses(run), self.losses(reference), strict=True):
            self.assertAlmostEqual(loss, expected, delta=1e-4)

    def start_long_run(self) -> subprocess.Popen[str]:
        job = self.start([PROGRAM, *f"{RECIPE} --steps 100000 --nproc 2 --checkpoint-every 0 --out run".split()])
        while not (self.folder / "run" / "checkpoint.safetensors").exists():
            self.assertIsNone(job.poll())
            time.sleep(0.05)
        return job

    def assert_resumes(self) -> None:
        self.assertGreater(self.lines(f"train --resume run --device {DEVICE} --stop-after 1")[-1]["steps"], 0)

    def test_the_library_on_two_ranks(self) -> None:
        self.assert_tests_pass(2, "[two-ranks]")
        self.assert_tests_pass(2, "[any-ranks]")

    def test_the_library_on_four_ranks(self) -> None:
        self.assert_tests_pass(4, "[any-ranks]")

    def test_d1_a_rank_with_fewer_batches_fails_both_at_once(self) -> None:
        cause = "rank 0 is at a captured step .* rank 1 at the end of its program"
        self.assert_job_fails(2, "a rank runs out of batches", f"rank 0: [^:]*: {cause}", f"rank 1: [^:]*: {cause}")

    def test_d2_ranks_that_make_different_calls_are_named(self) -> None:
        self.assert_job_fails(2, "sizes differ", "rank 0 is at all_reduce of 4 .* rank 1 at all_reduce of 5")
        self.assert_job_fails(2, "calls differ", "rank 0 is at all_reduce .* rank 1 at broadcast")

    def test_d2_a_rank_that_is_gone_is_named_with_its_last_collective(self) -> None:
        rest = r"; its last collective was number \d+, all_reduce .*gradient bucket 1.* waiting in .*a loss"
        self.assert_job_fails(3, "a rank exits with an error", r"rank 2 \([^)]*\) has exited with status 3" + rest)
        self.assert_job_fails(2, "a rank is killed", r"rank 0: rank 1 \([^)]*\) has died" + rest)

    def test_a_stuck_rank_is_named_after_the_timeout(self) -> None:
        self.assert_job_fails(2, "a rank hangs", r"after \d+ s, rank 1 \([^)]*\) is stuck; .*gradient bucket 1")
        self.assert_job_fails(2, "a rank is stopped", r"after \d+ s, rank 1 \([^)]*\) does not respond; its last")

    def test_time_spent_tuning_does_not_count_toward_the_timeout(self) -> None:
        self.assert_tests_pass(2, "[slow-rank]")

    def test_doctor_checks_the_job_and_predicts_its_scaling(self) -> None:
        [report] = self.lines(f"doctor small_cnn --nproc 2 --device {DEVICE} --batch-size 4 --sync-bn --timeout 600")
        self.assertEqual((report["ranks"], report["machines"], report["scaling"]["batch_size"]), (2, 1, 4))
        self.assertLess(report["sync_bn_difference"], 1e-5)
        self.assertGreater(report["latency_us"], 0)
        projected = report["scaling"]["projected"]
        self.assertEqual([each["ranks"] for each in projected], [2, 4, 8, 16])
        steps = [report["scaling"]["alone_ms"], *(each["ms"] for each in projected)]
        self.assertEqual(steps, sorted(steps))
        self.assertLess(steps[0], steps[1])
        self.assert_refused("doctor small_cnn", "--nproc")

    def test_training_matches_one_rank_and_resumes_with_another_number(self) -> None:
        self.program, recipe = SMOOTH_PROGRAM, SMOOTH_RECIPE
        alone = self.lines(f"{recipe} --out alone")[-1]
        first = self.lines(f"{recipe} --out shared --nproc 2 --shard-optimizer --stop-after 4")
        self.assertEqual([line["ranks"] for line in first], [2])
        self.lines(f"train --resume shared --device {DEVICE} --stop-after 7")
        last = self.lines(f"train --resume shared --device {DEVICE} --nproc 4")[-1]
        self.assertEqual((last["ranks"], last["steps"], last["samples"]), (4, 10, 50))
        self.assertAlmostEqual(last["loss"], alone["loss"], delta=1e-4)
        self.assert_same_losses("shared", "alone")

        scoring = f"eval shared --data data --device {DEVICE} --batch-size 16 --deterministic"
        self.assertEqual(self.lines(f"{scoring} --nproc 3"), [self.lines(scoring)[0] | {"ranks": 3}])

    def test_other_launchers_start_the_same_job(self) -> None:
        self.program, recipe = SMOOTH_PROGRAM, SMOOTH_RECIPE
        self.lines(f"{recipe} --out alone")
        launchers = {"mpirun": "--allow-run-as-root --oversubscribe -n 2"}
        if DEVICE == "cuda":
            with socket.create_server(("127.0.0.1", 0)) as unused:
                launchers["torchrun"] = f"--nproc-per-node 2 --master-port {unused.getsockname()[1]} --no-python"
        for launcher, flags in launchers.items():
            with self.subTest(launcher):
                if shutil.which(launcher) is None:
                    self.skipTest(f"{launcher} is not installed")
                command = [launcher, *flags.split(), self.program, *f"{recipe} --out {launcher}".split()]
                job = self.start(command, OMP_NUM_THREADS="1")
                output = self.finish(job)
                self.assertEqual(job.returncode, 0, output)
                self.assertEqual(output.count("2 ranks:"), 1, output)
                self.assert_same_losses(launcher, "alone")
                self.assertEqual(list((self.folder / "tmp").glob(".halftone*")), [])

    def test_killing_a_rank_ends_the_job_and_keeps_the_checkpoint(self) -> None:
        job = self.start_long_run()
        [victim] = [pid for pid, variables in processes_in(self.folder).items() if b"RANK=1\0" in variables]
        os.kill(victim, signal.SIGKILL)
        self.assertRegex(self.finish(job), rf"rank 1 \(process {victim} .* has died; its last collective was number")
        self.assertNotEqual(job.returncode, 0)
        self.assert_resumes()

    def test_killing_the_launcher_ends_the_ranks(self) -> None:
        job = self.start_long_run()
        job.kill()
        self.finish(job)
        self.assert_resumes()

    def test_a_signal_stops_all_ranks_at_one_step(self) -> None:
        job = self.start_long_run()
        job.send_signal(signal.SIGINT)
        output = self.finish(job)
        self.assertEqual((job.returncode, output.count("Interrupted after")), (128 + signal.SIGINT, 1), output)
        self.assertNotIn("halftone: rank", output)
        self.assert_resumes()

    def test_misuse_is_refused(self) -> None:
        self.assert_refused(f"{RECIPE} --nproc 0", "--nproc")
        self.assert_refused(f"{RECIPE} --nproc 2 --out data", "rank 0: data: already exists")
        self.assert_refused(f"launch --nproc 2 --device {DEVICE} -- ./absent", "./absent: cannot be started")

    def test_the_projection_follows_from_a_profile(self) -> None:
        flags = "--batch-size 2 --nproc 1 --sync-bn --profile --json"
        profile = self.call(f"bench small_cnn --device {DEVICE} {flags}").stdout
        calls = [launch for launch in json.loads(profile)["launches"] if "collective" in launch]
        self.assertEqual(sum("batch_norm" in call["collective"] for call in calls), 8)
        gradients = sum(call["bytes"] for call in calls if "gradient bucket" in call["collective"])
        self.assertAlmostEqual(gradients / 4, json.loads(profile)["parameters"], delta=8)

        # A 10 ms step whose one bucket of 1 GB is ready after 4 ms, and which then has a norm and an update.
        launches = [
            {"name": "conv", "ms": 4},
            {"name": "all_reduce", "ms": 0, "collective": "(gradient bucket 1)", "bytes": 1e9, "beside": True},
            {"name": "conv", "ms": 2},
            {"name": "all_gather", "ms": 0, "collective": "(batch_norm)", "bytes": 0, "beside": False},
            {"name": "sgd", "ms": 4},
        ]
        script = Path(__file__).parents[2] / "scripts" / "project_scaling.py"
        command = [sys.executable, "-B", script, "--link", "2,100,1000"]
        given = json.dumps({"workload": "w", "ms": 10, "launches": launches})
        printed = subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout
        # 4, then 10 + 1 for the bucket, 1 for the norm, and 4.
        self.assertIn(" 20.0 ", printed)
