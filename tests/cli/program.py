"""Runs the program as a user would. main.py says which program, and on which device."""

import functools
import http.server
import json
import os
import random
import struct
import subprocess
import tempfile
import threading
import unittest
from pathlib import Path
from unittest import mock

PROGRAM, DEVICE = os.environ["HALFTONE_PROGRAM"], os.environ["HALFTONE_DEVICE"]
BUILD = json.loads(subprocess.run([PROGRAM, "doctor", "--json"], capture_output=True, check=True).stdout)
EXAMPLES = Path(PROGRAM).parent / "examples"
ON_DEVICE = f"--device {DEVICE} --amp O0 --deterministic"

HAS_RANKS = BUILD["nccl" if DEVICE == "cuda" else "mpi"]
needs_ranks = unittest.skipUnless(HAS_RANKS, "this build cannot run several ranks there")


def write_idx_set(folder: Path, size: int = 12, classes: int = 3) -> None:
    """Noisy images with a bright band whose thickness gives the class."""
    folder.mkdir()
    rng = random.Random(0)
    for prefix, count in (("train", 192), ("t10k", 50)):
        labels = [index % classes for index in range(count)]
        pixels = bytes(
            rng.randrange(100) + (150 if row < 1 + 4 * label else 0)
            for label in labels
            for row in range(size)
            for _ in range(size)
        )
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 0x803, count, size, size) + pixels)
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 0x801, count) + bytes(labels))


class ProgramTest(unittest.TestCase):
    program = PROGRAM

    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory()
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        write_idx_set(self.folder / "data")

    def serve(self, folder: Path, handler: type = http.server.SimpleHTTPRequestHandler) -> str:
        """The address of a server on this machine, which lasts as long as the test."""
        server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=folder))
        threading.Thread(target=self.enterContext(server).serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(server.shutdown)
        self.enterContext(mock.patch.dict(os.environ, no_proxy="127.0.0.1"))
        return f"http://127.0.0.1:{server.server_port}"

    def call(self, arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.program, *arguments.split()], cwd=self.folder, capture_output=True, text=True, check=False
        )

    def lines(self, arguments: str) -> list[dict]:
        done = self.call(arguments + " --json")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertNotIn("\r", done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def train(self, flags: str) -> list[dict]:
        return self.lines(f"train resnet8 --data data --device {DEVICE} --batch-size 16 {flags}")

    def assert_refused(self, arguments: str, *causes: str) -> None:
        done = self.call(arguments)
        self.assertIn(done.returncode, (1, 2), done.stderr)
        for cause in causes:
            self.assertIn(cause, done.stderr)


class OwnModelsTest(ProgramTest):
    """Runs examples/own_tasks.cpp, whose models are small enough to train many times."""

    program = str(EXAMPLES / "own_tasks")

    def result(self, arguments: str) -> dict:
        return self.lines(f"{arguments} {ON_DEVICE}")[-1]
