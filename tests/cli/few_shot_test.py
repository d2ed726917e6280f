"""The matching network: training, scoring and predicting."""

import random
import shutil

from files import write_png
from program import DEVICE, ProgramTest, needs_ranks

SIDE = 32
SMALL = f"--device {DEVICE} --deterministic --image-size 16 --ways 2 --batch-size 3"


def drawing(character: int, hand: int) -> list[list[int]]:
    """Black squares on white. A character has its own, and each drawing of it lacks or adds a few."""
    own, slips = random.Random(character), random.Random(f"{character} {hand}")
    cells = [[(own.random() < 0.3) != (slips.random() < 0.04) for _ in range(8)] for _ in range(8)]
    return [[0 if cells[y // 4][x // 4] else 255 for x in range(SIDE)] for y in range(SIDE)]


class FewShotTest(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        for part, characters in (("images_background/Old", range(6)), ("images_evaluation/New", range(6, 9))):
            for character in characters:
                for hand in range(3):
                    write_png(self.folder / f"omniglot/{part}/c{character}/{hand}.png", drawing(character, hand), 1)

    def test_a_run_learns_scores_and_predicts(self) -> None:
        (untrained,) = self.lines(f"train matching --data omniglot {SMALL} --steps 80 --stop-after 1 --out run")
        result = self.lines(f"train --resume run --device {DEVICE}")[-1]
        self.assertEqual((result["ways"], result["shots"], result["samples"]), (2, 1, 6400 * 2))
        self.assertLess(result["loss"], untrained["loss"] - 0.2)
        self.assertGreater(result["accuracy"], 80)

        # Plain class folders are prepared as the run's images were.
        shutil.copytree(self.folder / "omniglot/images_evaluation/New", self.folder / "plain")
        (scored,) = self.lines(f"eval run --data plain --device {DEVICE} --deterministic")
        self.assertAlmostEqual(scored["loss"], result["loss"], delta=2e-3)

        for character in range(6, 9):
            write_png(self.folder / f"{character}.png", drawing(character, 9), 1)
        lines = self.lines(f"predict run 6.png 7.png 8.png --support plain --device {DEVICE} --deterministic")
        self.assertEqual([line["classes"][0]["class"] for line in lines], ["c6", "c7", "c8"])
        self.assertAlmostEqual(sum(each["score"] for each in lines[0]["classes"]), 100, delta=0.01)

        self.assert_refused("predict run 6.png", "--support")
        self.assert_refused("predict run 6.png --support plain --shots 4", "plain/c6", "3 image(s)")
        self.assert_refused("eval run --data omniglot --ways 4", "omniglot/images_evaluation", "3 classes")
        self.assert_refused("train --resume run --shots 2", "shots 1")

    def test_a_resumed_run_ends_with_the_same_weights(self) -> None:
        recipe = f"train matching --data omniglot {SMALL} --shots 2 --attention-steps 1 --steps 4"
        self.lines(f"{recipe} --out whole")
        self.lines(f"{recipe} --out parts --stop-after 2")
        self.lines(f"train --resume parts --device {DEVICE}")
        weights = [(self.folder / run / "model.safetensors").read_bytes() for run in ("whole", "parts")]
        self.assertIn(b"attention.weight_hh", weights[0])
        self.assertEqual(weights[0], weights[1])

    @needs_ranks
    def test_ranks_share_the_episodes(self) -> None:
        recipe = f"train matching --data omniglot {SMALL} --amp O0 --sync-bn --optimizer sgd --lr 0.01 --steps 2"
        alone, shared = (self.lines(f"{recipe} --nproc {ranks} --out run{ranks}")[-2] for ranks in (1, 2))
        for key in ("train_loss", "loss"):
            self.assertAlmostEqual(alone[key], shared[key], delta=1e-3)

    def test_memory_follows_the_episodes(self) -> None:
        def activations(flags: str) -> float:
            return self.lines(f"memory matching --amp O2 {flags}")[0]["categories"]["activations"]

        self.assertAlmostEqual(activations("--ways 10 --shots 3") / activations(""), 4, delta=0.5)

    def test_mistakes_are_named(self) -> None:
        self.assert_refused("train matching --data omniglot --out run", "omniglot/images_evaluation", "3 classes")
        self.assert_refused("train matching --data omniglot --ways 2 --shots 3", "images_background/Old/c0", "3 shot")
        self.assert_refused("train matching --data data", "data", "3 classes")
        self.assert_refused("train matching --data data --ways 2 --out run", "16x16")
        self.assert_refused("train matching --data omniglot --ways 1", "--ways")
        self.assert_refused("train resnet8 --data omniglot", "Omniglot", "matching")
        self.assert_refused("train resnet8 --data data --shots 5", "--shots", "resnet8")
        self.assertFalse((self.folder / "run").exists())
