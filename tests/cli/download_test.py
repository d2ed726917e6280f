"""`halftone data download`, against a server on this machine."""

import gzip
import hashlib
import http.server
import random
from pathlib import Path

from program import ProgramTest

CONTENT = random.Random(0).randbytes(3_000_000)
SUM = hashlib.sha256(CONTENT).hexdigest()
PACKAGED_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/moved/"):
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix("/moved"))
            self.end_headers()
        elif self.path.startswith("/broken/"):
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(CONTENT[:1000])
        else:
            super().do_GET()

    def log_message(self, *_: object) -> None:
        pass


class DownloadTest(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        self.served = self.folder / "served"
        self.served.mkdir()
        (self.served / "set.bin").write_bytes(CONTENT)
        self.url = self.serve(self.served, Handler)

    def test_a_file_arrives_whole_and_only_once(self) -> None:
        command = f"data download {self.url}/moved/set.bin?version=2 --sha256 {SUM.upper()} --out a/b"
        self.assertEqual(self.lines(command), [{"folder": "a/b"}])
        self.assertEqual((self.folder / "a/b/set.bin").read_bytes(), CONTENT)
        (self.served / "set.bin").unlink()
        self.assertEqual(self.lines(command), [{"folder": "a/b"}])

        (self.folder / "a/b/set.bin").write_bytes(b"mine")
        self.assert_refused(command, "a/b/set.bin", "another checksum")
        self.assertEqual((self.folder / "a/b/set.bin").read_bytes(), b"mine")

    def test_a_failure_names_its_cause_and_leaves_no_file(self) -> None:
        (self.served / "cifar-10-binary.tar.gz").write_bytes(gzip.compress(CONTENT))
        for arguments, *causes in (
            (f"{self.url}/set.bin --sha256 {'0' * 64}", "set.bin", SUM),
            (f"{self.url}/absent.bin --sha256 {SUM}", "absent.bin", "404"),
            (f"{self.url}/broken/set.bin --sha256 {SUM}", "broken/set.bin", "cannot be downloaded"),
            (f"{self.url}/set.bin", "--sha256"),
            (f"{self.url}/ --sha256 {SUM}", "file's name"),
            (f"cifar10 --mirror {self.url}", "cifar-10-binary.tar.gz", "checksum"),
            ("cifar11", "cifar11", "cifar100"),
        ):
            self.assert_refused(f"data download {arguments} --out got", *causes)
            self.assertEqual(list(self.folder.glob("got/*")), [])

    def test_a_named_set_is_ready_to_read(self) -> None:
        if not PACKAGED_FASHION_MNIST.is_dir():
            self.skipTest("needs the package dataset-fashion-mnist")
        (self.served / "mirror").symlink_to(PACKAGED_FASHION_MNIST)
        (result,) = self.lines(f"data download fashion-mnist --mirror {self.url}/mirror")
        self.assertEqual(self.lines(f"data check {result['folder']}")[-1]["splits"]["train"]["samples"], 60000)
