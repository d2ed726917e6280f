"""Runs under Slurm's signals and variables. scripts/check_slurm.sh does the same under Slurm itself."""

import fcntl
import json
import os
import pty
import signal
import subprocess
from unittest import mock

from program import ON_DEVICE, OwnModelsTest

RECIPE = "train classifier --data data --steps 12"


class SchedulerTest(OwnModelsTest):
    def in_job(self, job: int, restarts: int, arguments: str) -> subprocess.CompletedProcess[str]:
        with mock.patch.dict(os.environ, SLURM_JOB_ID=str(job), SLURM_RESTART_COUNT=str(restarts)):
            return self.call(f"{arguments} {ON_DEVICE} --json")

    def assert_starts(self, done: subprocess.CompletedProcess[str], opening: str) -> str:
        """Returns the run's folder."""
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn(opening, done.stderr)
        self.assertNotIn("--overwrite", done.stderr)
        return json.loads(done.stdout.splitlines()[-1])["run"]

    def test_c5_only_a_second_sigint_ends_a_run_unsaved(self) -> None:
        for number in (signal.SIGTERM, signal.SIGUSR1):
            command = f"{self.program} train classifier --data data --steps 1000000 --out {number} --json {ON_DEVICE}"
            with subprocess.Popen(
                command.split(), cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            ) as process:
                process.stdout.readline()
                while process.poll() is None:
                    process.send_signal(number)
                    process.stdout.readline()
            # Once it has saved, one of the signals may end it before it has said so.
            self.assertIn(process.returncode, (128 + number, -number))
            self.assertIn("published", json.loads((self.folder / str(number) / "run.json").read_text()))

    def test_a_requeued_job_resumes_its_own_run_even_under_overwrite(self) -> None:
        self.result(f"{RECIPE} --out whole")
        command = f"{RECIPE} --out run --overwrite --config limit"

        def until(steps: int, restarts: int) -> subprocess.CompletedProcess[str]:
            (self.folder / "limit").write_text(f"stop-after = {steps}")
            return self.in_job(7, restarts, command)

        self.assert_starts(until(3, restarts=0), "Training")
        self.result("train --resume run --stop-after 5")
        self.assert_starts(until(8, restarts=1), "Resuming after step 5 ")
        self.assert_starts(until(12, restarts=2), "Resuming after step 8 ")
        weights = [(self.folder / run / "model.safetensors").read_bytes() for run in ("whole", "run")]
        self.assertTrue(weights[0] == weights[1])

        # The same command later in the script, another job, and another command all start afresh.
        self.assert_starts(self.in_job(7, 2, command), "Training")
        self.assert_starts(self.in_job(8, 3, command), "Training")
        self.assertIn("already holds a run", self.in_job(8, 4, f"{RECIPE} --out run").stderr)

    def test_without_out_each_command_of_a_requeued_job_finds_its_run(self) -> None:
        commands = [f"{RECIPE} --stop-after 3 --seed {seed}" for seed in (1, 2, 2)]
        self.assert_starts(self.in_job(6, 0, commands[0]), "Training")
        runs = [self.assert_starts(self.in_job(7, 0, command), "Training") for command in commands]
        for index in (1, 0, 2):
            self.assertEqual(
                self.assert_starts(self.in_job(7, 1, commands[index]), "Resuming after step 3 "), runs[index]
            )
        self.assertNotIn(self.assert_starts(self.in_job(7, 1, f"{RECIPE} --seed 3"), "Training"), runs)

    def test_c7_a_command_typed_into_sruns_shell_runs_alone(self) -> None:
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        step = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "1", "SLURM_PTY_PORT": "1"}

        def output(job_control: str, flags: str) -> str:
            script = f"export SLURM_TASK_PID=$$; set {job_control}; {self.program} {RECIPE} {ON_DEVICE} {flags} 2>&1; :"
            options = {"cwd": self.folder, "env": os.environ | step, "stdin": theirs}
            return subprocess.check_output(["bash", "-c", script], text=True, timeout=60, **options)

        # An interactive shell has job control, and a task's script has none.
        self.assertIn('"ranks":1', output("-m", "--json"))
        self.assertIn("a launcher has started 8 already", output("+m", "--nproc 2"))

    def test_c9_a_record_lock_as_from_another_machine_keeps_a_run_out(self) -> None:
        self.result(f"{RECIPE} --out run --stop-after 3")
        with (self.folder / "run" / ".lock").open("r+") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.assert_refused("train --resume run", "another process")
            self.assert_refused(f"{RECIPE} --out run --overwrite", "another process")
        self.assertEqual(self.result("train --resume run")["steps"], 12)
