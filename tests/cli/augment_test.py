"""The augmentation flags, --recipe imagenet and `data show`."""

import json

from files import read_png, write_png
from program import ON_DEVICE, OwnModelsTest, needs_ranks
from samples import read_floats, read_records, write_bands, write_squares

RUN = "train classifier --data pets"
EVERYTHING = "--min-area 0.5 --color-jitter 0.2,0.2,0.2,0.1 --auto-augment rand --magnitude 3 --erase 0.5 --mixup 0.4"


class AugmentTest(OwnModelsTest):
    def setUp(self) -> None:
        super().setUp()
        write_bands(self.folder / "pets", channels=3)

    def weights(self, run: str) -> dict[str, tuple[float, ...]]:
        return read_floats(self.folder / run / "model.safetensors")

    def test_the_imagenet_recipe_is_torchvisions(self) -> None:
        self.result(f"{RUN} --recipe imagenet --image-size 7 --batch-size 12 --epochs 3 --out run")
        rates = [round(point["lr"], 6) for point in read_records(self.folder / "run/steps.jsonl")]
        self.assertEqual(rates, [0.1, 0.1, 0.01, 0.01, 0.001, 0.001])
        described = json.dumps(read_records(self.folder / "run/run.json"))
        for part in ('"center_crop": 0.875', "[0.485, 0.456, 0.406]", '"weight-decay": 0.0001'):
            self.assertIn(part, described)
        # Without Nesterov momentum, the first step is the gradient itself.
        first = f"{RUN} --recipe imagenet --image-size 7 --steps 1 --weight-decay 0 --clip 0.01"
        start, moved = (self.weights(self.result(f"{first} --lr {rate}")["run"]) for rate in (1e-30, 1))
        distance = sum((a - b) ** 2 for name in start for a, b in zip(start[name], moved[name], strict=True)) ** 0.5
        self.assertAlmostEqual(distance, 0.01, 5)

    def test_a_run_resumes_scores_and_predicts_under_its_own_augmentation(self) -> None:
        flags = f"{EVERYTHING} --cutmix 1 --center-crop 0.75 --image-size 6x10 --epochs 4 --batch-size 8"
        whole = self.result(f"{RUN} {flags} --out whole")
        self.result(f"{RUN} {flags} --out parts --stop-after 5")
        self.assert_refused("train --resume parts --mixup 0.2", "mixup 0.4", "cannot resume with 0.2")
        self.result("train --resume parts")
        self.assertEqual(self.weights("parts"), self.weights("whole"))
        self.assertEqual(len(self.weights("whole")["1.weight"]), 32 * 3 * 6 * 10)

        self.assertEqual(self.result("eval whole --data pets")["loss"], whole["loss"])
        predicted = [each for each in self.lines(f"predict whole pets {ON_DEVICE}") if "classes" in each]
        right = [each["classes"][0]["class"] in each["image"] for each in predicted]
        self.assertAlmostEqual(100 * sum(right) / len(right), whole["accuracy"], 1)

    def test_each_flag_changes_training(self) -> None:
        flags = ("", "--min-area 0.5", "--color-jitter 0.3", "--auto-augment trivial", "--erase 1", "--mixup 1")
        runs = [self.result(f"{RUN} --steps 1 {each}")["run"] for each in (*flags, "--cutmix 8")]
        self.assertEqual(len({self.weights(run)["3.bias"] + self.weights(run)["1.weight"] for run in runs}), len(runs))

    def test_the_size_grows(self) -> None:
        run = "train resnet8 --data data --batch-size 96 --epochs 2"
        plain, grown = (self.lines(f"{run} {flag} {ON_DEVICE}") for flag in ("", "--grow 8"))
        self.assertNotEqual(plain[0]["train_loss"], grown[0]["train_loss"])
        self.assertEqual(
            grown[0]["train_loss"], self.lines(f"{run} --grow 8 --image-size 12 {ON_DEVICE}")[0]["train_loss"]
        )
        self.assert_refused(f"{run} --grow 6,8", "--grow", "3 sizes")
        self.assert_refused(f"{run} --grow 13", "--grow", "12")

    def test_patience_counts_only_at_the_full_size(self) -> None:
        # The weights never move, so no epoch is better than the first.
        flags = "--batch-size 192 --epochs 8 --patience 1 --lr 1e-30 --freeze bn1,layer1,layer2,layer3"
        self.assertEqual(self.result(f"train resnet8 --data data {flags} --grow 8")["steps"], 5)
        self.assert_refused(f"{RUN} --grow 4", "--grow", "any size")

    def test_doubtful_augmentations_get_a_warning(self) -> None:
        for flags, warning in (("--shift 4", "smaller --shift"), ("--mixup 1 --batch-size 1", "mixes nothing")):
            self.assertIn(warning, self.call(f"{RUN} --steps 1 {flags} {ON_DEVICE}").stderr)
        self.assertNotIn("--shift", self.call(f"{RUN} --steps 1 --shift 3 {ON_DEVICE}").stderr)

    @needs_ranks
    def test_ranks_stop_together_for_a_bad_file_in_their_first_batch(self) -> None:
        file = self.folder / "pets/dog/3.png"
        whole = file.read_bytes()
        file.write_bytes(whole[:-30])
        flags = f"--recipe imagenet --image-size 8 --steps 2 --nproc 2 {ON_DEVICE}"
        self.assert_refused(f"{RUN} {flags} --out run", "dog/3.png", "saved after step 0")
        file.write_bytes(whole)
        self.assertEqual(self.result("train --resume run --nproc 2")["steps"], 2)

    def test_flags_that_do_not_suit_the_model_are_refused(self) -> None:
        write_squares(self.folder / "squares", 4)
        for arguments, *causes in (
            ("train segmenter --data squares --mixup 1", "--mixup", "segmenter"),
            ("train segmenter --data squares --recipe imagenet", "--recipe imagenet", "segmenter"),
            ("train segmenter --data squares --scale-jitter 2,1", "--scale-jitter", "0.5,2"),
            (f"{RUN} --scale-jitter 0.5,2", "--scale-jitter", "classifier"),
            (f"{RUN} --color-jitter 0.1,0.2", "--color-jitter", "four"),
            ("data show pets --out x.jpg", "x.jpg", ".png"),
            (f"{RUN} --magnitude 5", "--auto-augment rand"),
            ("train speedrun --data synthetic --erase 0.5", "speedrun", "augmentations"),
        ):
            self.assert_refused(arguments, *causes)

    def test_a_table_of_several_labels_is_augmented_from_its_whole_images(self) -> None:
        # Only the left edge is bright, and a central square leaves that out.
        write_png(self.folder / "table/wide.png", [[200] * 8 + [40] * 24] * 8, 1)
        write_png(self.folder / "table/plain.png", [[40] * 32] * 8, 1)
        (self.folder / "table/labels.csv").write_text("file,labels\nwide.png,edge;flat\nplain.png,flat\n")
        self.assertEqual(self.lines("data show table --image-size 32x128 --count 2")[-1]["shape"], [2, 1, 32, 128])
        self.assertIn(200, read_png(self.folder / "samples.png")[16])
        self.assertEqual(self.result("train tagger --data table --image-size 2x8 --mixup 1 --steps 60")["f1"], 100)

    def test_show_draws_what_a_model_is_given(self) -> None:
        for name, level in (("dark", 40), ("light", 200)):
            write_png(self.folder / f"flat/{name}/0.png", [[level] * 20] * 10, 1)
        shown = self.lines("data show flat --model classifier --count 2 --image-size 64x128 --out flat.png")[-1]
        self.assertEqual(shown["shape"], [2, 1, 64, 128])
        rows = read_png(self.folder / "flat.png")
        # Two tiles side by side, with their names below them in black.
        self.assertEqual({rows[30][3 * 60], rows[30][3 * 190]}, {40, 200})
        self.assertIn(0, [value for row in rows[64:] for value in row])

        write_squares(self.folder / "squares", 4)
        self.assertEqual(self.lines("data show squares --crop 6")[-1]["shape"], [4, 3, 6, 6])
        self.assertEqual(self.lines("data show pets --recipe imagenet --count 3")[-1]["shape"], [3, 3, 224, 224])
        self.assertTrue((self.folder / "samples.png").exists())
