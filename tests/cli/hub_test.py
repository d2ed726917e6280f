"""--weights hf:OWNER/NAME, from a server on this machine that answers as huggingface.co does."""

import hashlib
import http.server
import json
import os
import shutil
from unittest import mock

from program import ON_DEVICE, ProgramTest
from samples import write_bands

CONFIG = {"input_size": [3, 12, 12], "crop_pct": 0.9, "interpolation": "bicubic", "mean": [0.5] * 3, "std": [0.25] * 3}
TRAIN = f"train resnet8 --data pets --batch-size 8 --epochs 2 {ON_DEVICE}"


class HubTest(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        write_bands(self.folder / "pets", channels=3)
        self.lines(f"{TRAIN} --out first")
        self.files = self.folder / "hub/me/net/resolve/main"
        self.files.mkdir(parents=True)
        shutil.copy(self.folder / "first/model.safetensors", self.files)
        (self.files / "config.json").write_text(json.dumps({"pretrained_cfg": CONFIG}))
        self.checksum = hashlib.sha256((self.files / "model.safetensors").read_bytes()).hexdigest()
        self.tokens: list[str | None] = []
        test = self

        class Hub(http.server.SimpleHTTPRequestHandler):
            def do_GET(self) -> None:
                test.tokens.append(self.headers["Authorization"])
                if not self.path.endswith("model.safetensors"):
                    return super().do_GET()
                self.send_response(302)
                self.send_header("Location", self.path + "?from=store")
                self.send_header("X-Linked-ETag", f'"{test.checksum}"')
                self.end_headers()

            def log_message(self, *_arguments: object) -> None:
                pass

        address = self.serve(self.folder / "hub", Hub)
        variables = {"HF_ENDPOINT": address, "HF_TOKEN": "secret", "HALFTONE_CACHE_DIR": str(self.folder / "cache")}
        self.enterContext(mock.patch.dict(os.environ, variables))

    def test_a_run_takes_the_config_and_resumes_without_the_hub(self) -> None:
        whole = self.lines(f"{TRAIN} --weights hf:me/net --out whole")[-1]
        self.assertEqual(set(self.tokens), {"Bearer secret"})
        run = json.loads((self.folder / "whole/run.json").read_text())
        self.assertEqual((run["mean"], run["std"], run["settings"]["weights"]), ([0.5] * 3, [0.25] * 3, "hf:me/net"))
        self.assertEqual(
            run["framing"], {"height": 12, "width": 12, "center_crop": 12 / 13, "interpolation": "bicubic"}
        )

        self.tokens.clear()
        self.lines(f"{TRAIN} --weights hf:me/net --out halves --stop-after 2")
        shutil.rmtree(self.folder / "cache")
        self.assertEqual(self.lines("train --resume halves --device cpu")[-1]["loss"], whole["loss"])
        self.assertEqual(self.tokens, [])

    def test_flags_override_the_config_and_a_damaged_cache_is_mended(self) -> None:
        self.lines(f"{TRAIN} --weights hf:me/net --image-size 8 --center-crop 1 --interpolation bilinear --out own")
        self.assertNotIn("framing", json.loads((self.folder / "own/run.json").read_text()))
        [cached] = (self.folder / "cache").rglob("model.safetensors")
        cached.write_bytes(cached.read_bytes()[:-4] + b"oops")
        self.lines(f"{TRAIN} --weights hf:me/net --out again")
        self.assertEqual(cached.read_bytes(), (self.files / "model.safetensors").read_bytes())

    def test_bad_names_and_files_are_refused(self) -> None:
        for name in ("hf:net", "hf:me/../net", "hf:me/net@", "hf:me/net?x"):
            self.assert_refused(f"{TRAIN} --weights {name}", "hf:OWNER/NAME")
        self.assertEqual(self.tokens, [])
        self.assert_refused(f"{TRAIN} --weights hf:me/other", "404", "HF_TOKEN")
        right, self.checksum = self.checksum, "0" * 64
        self.assert_refused(f"{TRAIN} --weights hf:me/net", "checksum")
        self.assertEqual(list((self.folder / "cache").rglob("model.safetensors*")), [])
        self.checksum = right
        (self.files / "config.json").write_text('{"mean": "none"}')
        self.assert_refused(f"{TRAIN} --weights hf:me/net", "config.json")
