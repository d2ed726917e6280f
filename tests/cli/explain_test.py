"""The commands and files that explain a run, and the ways of starting one."""

import json
import struct
import unittest
from html.parser import HTMLParser
from pathlib import Path

from files import read_safetensors, write_png
from program import DEVICE, ProgramTest, write_idx_set


def read_tensors(path: Path) -> dict[str, bytes]:
    return {name: values for name, (_, values) in read_safetensors(path).items()}


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.tags: list[tuple[str, dict]] = []
        self.text = ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs) -> None:
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data) -> None:
        self.text += data

    def count(self, wanted: str) -> int:
        return sum(tag == wanted for tag, _ in self.tags)


class ExplainTest(ProgramTest):
    @unittest.skipUnless(DEVICE == "cpu", "the estimate never uses a device")
    def test_memory_adds_up_and_half_precision_saves_it(self) -> None:
        peaks = {}
        for batch in (1, 256):
            for level in self.lines(f"memory resnet50 --batch-size {batch}"):
                self.assertAlmostEqual(sum(level["categories"].values()), level["peak_mib"])
                self.assertGreaterEqual(min(level["categories"].values()), 0)
                peaks[batch, "fp8" if level["dtype"] == "fp8" else level["amp"]] = level["peak_mib"]
        self.assertLessEqual(max(peaks[256, "O1"], peaks[256, "O2"]), 0.55 * peaks[256, "O0"])
        self.assertLessEqual(peaks[256, "fp8"], 0.7 * peaks[256, "O2"])
        self.assertLessEqual(peaks[1, "O1"], 1.02 * peaks[1, "O0"])
        (fitting,) = self.lines("memory resnet8 --amp O2 --fit 1GiB")
        for extra in (0, 1):
            (level,) = self.lines(f"memory resnet8 --amp O2 --batch-size {fitting['largest_batch'] + extra}")
            self.assertEqual(level["peak_mib"] <= 1024, extra == 0)
        self.assert_refused("memory resnet8 --fit 24", "--fit")

    def test_compare_trains_every_level(self) -> None:
        results = self.lines(f"compare resnet8 --data data --device {DEVICE} --batch-size 16 --epochs 4 --out all")
        levels = [(result["amp"], result["dtype"]) for result in results]
        halves = [("O1", "fp16"), ("O2", "fp16"), ("O3", "fp16"), ("O2", "bf16")]
        self.assertEqual(levels, [("O0", "fp32"), *halves, ("O2", "fp8")])
        for result in results:
            self.assertGreater(result["accuracy"], 90)
            self.assertGreater(result["data_ms"], 0)
            self.assertAlmostEqual(result["data_ms"] + result["compute_ms"], result["step_ms"], 2)
        self.assertEqual(Page(self.folder / "all" / "report.html").count("path"), 4 * 6)

    def test_the_report_stands_alone_and_keeps_names_as_text(self) -> None:
        name = "<script>&amp;"
        write_idx_set(self.folder / name)
        self.lines(f"train resnet8 --data {name} --device {DEVICE} --batch-size 16 --steps 24 --out run")
        page = Page(self.folder / "run" / "report.html")
        self.assertIn(name, page.text)
        self.assertEqual((page.count("script"), page.count("svg")), (0, 6))
        self.assertFalse(
            [attrs for _, attrs in page.tags if attrs.get("src", "data:")[:5] != "data:" or "href" in attrs]
        )
        curves = [attrs["d"].count("L") + 1 for tag, attrs in page.tags if tag == "path"]
        self.assertEqual(curves, [24, 2, 2, 24, 24])

    def test_tensorboard_records_are_framed_and_checksummed(self) -> None:
        def masked_crc32c(data: bytes) -> int:
            crc = 0xFFFFFFFF
            for bit in (byte >> shift for byte in data for shift in range(8)):
                crc = crc >> 1 ^ (0x82F63B78 if (crc ^ bit) & 1 else 0)
            crc ^= 0xFFFFFFFF
            return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32

        result = self.train("--steps 3 --out run")[-1]
        (file,) = (self.folder / "run").glob("events.out.tfevents.*")
        data, records = file.read_bytes(), []
        while data:
            length, checksum = struct.unpack_from("<QI", data)
            records.append(data[12 : 12 + length])
            self.assertEqual(checksum, masked_crc32c(data[:8]))
            self.assertEqual(struct.unpack_from("<I", data, 12 + length)[0], masked_crc32c(records[-1]))
            data = data[16 + length :]
        self.assertEqual(len(records), 1 + 3 + 1)
        self.assertTrue(records[-1].endswith(b"eval/accuracy\x15" + struct.pack("<f", result["accuracy"])))

    def test_an_overflow_stops_with_its_layer_and_resumes_pinned(self) -> None:
        self.train("--steps 1 --out source")
        file = self.folder / "source" / "model.safetensors"
        weights = read_tensors(file)["layer2.0.conv1.weight"]
        file.write_bytes(file.read_bytes().replace(weights, struct.pack("<f", 5000) * (len(weights) // 4)))
        recipe = f"resnet8 --data data --device {DEVICE} --batch-size 16 --steps 60 --weights {file} --amp O2"
        self.assert_refused(f"train {recipe} --out run", "forward pass", "layer2.0.conv1", "--pin-overflows")
        result = self.lines(f"train --resume run --device {DEVICE} --pin-overflows")[-1]
        self.assertLess(result["skipped_steps"], 35)
        events = map(json.loads, (self.folder / "run" / "amp_events.jsonl").read_text().splitlines())
        self.assertEqual([event["layer"] for event in events if event["event"] == "pinned"], ["layer2.0.conv1"])
        (again,) = self.lines(f"eval run --data data --device {DEVICE} --amp O2 --batch-size 16")
        self.assertEqual(again["loss"], result["loss"])

    def test_numerics_shows_types_and_frozen_layers(self) -> None:
        flags = "--amp O2 --batch-size 16 --float-layer layer3 --freeze conv1"
        (report,) = self.lines(f"numerics resnet8 --data data --device {DEVICE} {flags}")
        types = {op["layer"]: op["dtype"] for op in report["ops"] if op["op"] == "conv2d"}
        self.assertEqual((types["layer1.0.conv1"], types["layer3.0.conv1"]), ("fp16", "fp32"))
        self.assertEqual([each["name"] for each in report["parameters"] if not each["changed"]], ["conv1.weight"])

    def test_fine_tuning_replaces_the_head_and_freezes_layers(self) -> None:
        self.train("--steps 2 --out first")
        write_idx_set(self.folder / "fewer", classes=2)
        start = f"--data fewer --device {DEVICE} --amp O2 --steps 12 --weights first/model.safetensors"
        done = self.call(f"train resnet8 {start} --freeze conv1,layer1 --out second")
        self.assertIn("of another shape, so left as initialised: fc.weight, fc.bias", done.stderr)
        before, after = (read_tensors(self.folder / run / "model.safetensors") for run in ("first", "second"))
        for name in before:
            self.assertEqual(before[name] == after[name], name.startswith(("conv1", "layer1")), name)
        self.assert_refused(f"train small_cnn {start}", "model.safetensors", "fits only")
        self.assert_refused(f"train resnet8 {start} --freeze layer9", "layer9", "layer3")

    def test_predict_reads_any_size_and_goes_on_after_a_bad_file(self) -> None:
        self.train("--epochs 5 --out run")
        write_png(self.folder / "thin.png", [[200 if y < 1 else 50] * 12 for y in range(12)], 1)
        write_png(self.folder / "thick.png", [[200 if y < 18 else 50] * 3 * 30 for y in range(24)], 3)
        done = self.call(f"predict run thin.png missing.png thick.png --device {DEVICE} --json")
        thin, missing, thick = map(json.loads, done.stdout.splitlines())
        self.assertEqual((done.returncode, thin["classes"][0]["class"], thick["classes"][0]["class"]), (1, "0", "2"))
        self.assertIn("missing.png", missing["error"])

    def test_config_files_fill_in_the_flags_that_are_not_given(self) -> None:
        (self.folder / "data").rename(self.folder / "my ;data#1")
        settings = {"model": "resnet8", "data": "my ;data#1", "epochs": 9, "batch_size": 8.0, "lr": 0.03}
        settings["freeze"] = ["fc"]
        lines = "# A run.\n[train]\nmodel =\u00a0resnet8\ndata = my ;data#1\nepochs=9\n"
        lines += "batch-size = 8 # small\n  lr: '0.03'\nfreeze = [\"fc\"]\n[eval]\nlr = 1\n"
        for text in (json.dumps(settings, indent=2), lines):
            (self.folder / "config").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
            result = self.lines(f"train --config config --steps 2 --device {DEVICE}")[-1]
            self.assertEqual((result["steps"], result["batch_size"], result["peak_lr"]), (2, 8, 0.03))
        for text, cause in (
            ("learning-rate = 1", "learning-rate"),
            ("\nsteps", "line 2"),
            ('{"amp": "O7"}', "O7"),
            ("{", "line 1"),
        ):
            (self.folder / "config").write_text(text)
            self.assert_refused("train resnet8 --data data --config config", "config", cause)
