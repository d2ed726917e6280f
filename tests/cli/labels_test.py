"""The commands on VOC, YOLO and tables, and on image files that release 0.1.0 did not list."""

import json
import shutil
import time
from pathlib import Path

from files import read_safetensors, write_png
from program import ON_DEVICE, OwnModelsTest
from samples import PETS, read_records, write_bands, write_squares

PICTURES = read_safetensors(Path(__file__).parent.parent / "fixtures/images.safetensors")


class LabelsTest(OwnModelsTest):
    def test_each_model_reads_its_own_part_of_voc(self) -> None:
        voc = self.folder / "voc"
        write_squares(voc, 4)
        (voc / "images").rename(voc / "JPEGImages")
        (voc / "masks").rename(voc / "SegmentationClass")
        (voc / "Annotations").mkdir()
        box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>8</xmax><ymax>8</ymax></bndbox>"
        for number in range(4):
            xml = f"<annotation><object><name>square</name>{box}</object></annotation>"
            (voc / f"Annotations/{number}.xml").write_text(xml)
        self.assertEqual(
            list(self.result("train segmenter --data voc --steps 1")["class_iou"]), ["background", "square"]
        )
        self.assert_refused("train classifier --data voc", "needs a segmenter")
        self.assert_refused("train mask_rcnn --data voc", "SegmentationObject", "faster_rcnn")
        shutil.copytree(voc / "SegmentationClass", voc / "SegmentationObject")
        report = self.lines("data check voc --instance-masks")[-1]
        self.assertEqual((report["format"], report["splits"]["train"]["class_counts"]), ("voc", {"square": 4}))

    def test_every_kind_of_table_trains_resumes_and_predicts(self) -> None:
        write_bands(self.folder / "pets/images")
        rows = [
            f"{name}/{number}.png,{name},{name};pet,{size},{'val' if number < 2 else 'train'}\n"
            for size, name in enumerate(PETS)
            for number in range(8)
        ]
        (self.folder / "pets/all.csv").write_text("".join(["file,kind,kinds,size,split\n", *rows, "x.png,,,,train"]))
        self.assert_refused("train classifier --data pets/all.csv", "line 2", "--label-columns")
        self.assert_refused("train classifier --data pets/all.csv --label-columns kind", "line 26", "--skip-unreadable")
        self.assert_refused("train classifier --data pets/all.csv --label-columns kinds", "line 2", "multi-label")
        report = json.loads(self.call("data check pets/all.csv --label-columns kinds --json").stdout)
        self.assertEqual(report["splits"]["val"]["class_counts"], {"cat": 2, "dog": 2, "fox": 2, "pet": 6})
        for model, column, score, least, most in (
            ("classifier", "kind", "accuracy", 100, 100),
            ("tagger", "kinds", "f1", 100, 100),
            ("regressor", "size", "rmse", 0, 0.4),
        ):
            flags = f"--data pets/all.csv --skip-unreadable --label-columns {column} --image-size 6 --steps 40"
            self.result(f"train {model} {flags} --out {model} --stop-after 3")
            trained = self.result(f"train --resume {model}")
            self.assertTrue(least <= trained[score] <= most and trained["samples"] == 6, trained)
            self.assertEqual(self.result(f"eval {model} --data pets/all.csv --skip-unreadable")[score], trained[score])
        shown = self.result("predict tagger pets/images/fox/0.png")["classes"]
        self.assertEqual({each["class"] for each in shown}, {"fox", "pet"})

    def test_many_classes_take_linear_time(self) -> None:
        names = ",".join(f"class_number_{number}" for number in range(50_000))
        write_png(self.folder / "set/a.png", [[0]], 1)
        (self.folder / "set/a.txt").write_text("0 .5 .5 1 1")
        (self.folder / "set/data.yaml").write_text(f"train: .\nnames: [{names}]")
        seconds = []
        for flags in ("", "--json"):
            start = time.perf_counter()
            done = self.call(f"data check set {flags}")
            seconds.append(time.perf_counter() - start)
        self.assertEqual(len(json.loads(done.stdout)["splits"]["train"]["class_counts"]), 50_000)
        # Searching the keys for each new one takes about a hundred times as long as the rest.
        self.assertLess(seconds[1], 10 * seconds[0] + 1)

    def test_a_run_of_the_first_release_keeps_its_files(self) -> None:
        for split in ("train", "test"):
            write_bands(self.folder / f"pets/{split}", channels=3)
        recipe = "train classifier --data pets --image-size 4 --batch-size 4 --steps 12"
        whole = self.result(f"{recipe} --out whole")
        self.result(f"{recipe} --out old --stop-after 2")
        # Release 0.1.0 did not count its samples, and did not list these files.
        described = read_records(self.folder / "old/run.json")[0]
        del described["training_samples"]
        (self.folder / "old/run.json").write_text(json.dumps(described))
        for name in ("rgb.bmp", "rgb.tiff", "lossy.webp"):
            for place in ("pets/train/cat", "pets/test/dog", "new/cat", "new/dog"):
                (self.folder / place).mkdir(parents=True, exist_ok=True)
                (self.folder / place / f"0{name}").write_bytes(PICTURES[f"file/{name}"][1])
        self.assertIn("not PNG or JPEG files", self.call(f"train --resume old --stop-after 5 {ON_DEVICE}").stderr)
        self.result("train --resume old")
        weights = [(self.folder / run / "model.safetensors").read_bytes() for run in ("old", "whole")]
        self.assertEqual(weights[0], weights[1])
        shutil.move(self.folder / "pets", self.folder / "moved")
        scored = self.result("eval old --data moved")
        self.assertEqual((scored["samples"], scored["loss"]), (24, whole["loss"]))
        self.assertEqual(self.result("eval whole --data moved")["samples"], 27)
        self.assertEqual(self.result("eval old --data new")["samples"], 6)
